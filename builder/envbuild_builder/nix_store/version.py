"""Finding out which Nix is installed, since its commands differ between versions."""

import re
import subprocess
from typing import NamedTuple

OLDEST_NIX = (2, 8)
"""The oldest Nix that builds envbuild's images."""
OLDEST_NIX_FOR_NIXPKGS = (2, 18)
"""The oldest Nix that evaluates today's nixpkgs."""
UPGRADE_NIX = "install a newer Nix, such as the nix-bin of Debian 13 or of Ubuntu 24.04"

_LIX_FORKED_AT = (2, 18)


class NixVersion(NamedTuple):
    """What `nix --version` says."""

    description: str
    """The name for messages, such as `Nix 2.26.3`."""
    level: tuple[int, int]
    """The major and minor version of the upstream Nix whose commands it has, or (0, 0) if that is unknown."""

    @classmethod
    def parse(cls, said: str) -> "NixVersion":
        """Parse a line such as `nix (Nix) 2.8.0` or `nix (Determinate Nix 3.15.2) 2.33.1`."""
        found = re.search(r"\((.+)\) ((\d+)\.(\d+)\S*)", said)
        if not found:
            return cls(repr(said.strip()), (0, 0))
        product, version = found[1], found[2]
        if product.startswith("Lix"):  # Its numbers start at 2.90, but it has none of upstream's later options.
            return cls(f"Lix {version}", _LIX_FORKED_AT)
        description = f"Nix {version}" if product == "Nix" else f"{product} (Nix {version})"
        return cls(description, (int(found[3]), int(found[4])))


def installed_version() -> NixVersion:
    """Return the version of the `nix` on `PATH`."""
    try:
        said = subprocess.run(["nix", "--version"], capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:  # Nix before 2.0 has only `nix-store` and its like.
        said = ""
    return NixVersion.parse(said)


def dotted(level: tuple[int, int]) -> str:
    """Return a version such as (2, 18) as text."""
    return f"{level[0]}.{level[1]}"
