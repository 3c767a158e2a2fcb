"""The lock's `nix` section."""

import re
from collections.abc import Mapping
from dataclasses import field

from envbuild_builder.ecosystems.entries import LockEntry, LockSection
from envbuild_core.errors import InputError

_STORE_PATH = r"(?a)/nix/store/[0-9a-z]{32}-[\w+.?=-]+"


class FlakePackage(LockEntry):
    """One package of a flake, pinned."""

    name: str
    """The package's attribute in the flake."""
    version: str
    """The flake's revision, or its hash if it has no revision."""
    revision: str | None
    nar_hash: str = field(metadata={"key": "narHash"})
    """The hash of the flake's files, as Nix computes it."""
    derivation: str
    outputs: Mapping[str, str]
    """The store path of each output to install, by the output's name."""
    reference: str
    """The digest of the spec's text for the package. The text itself may name a host, which a lock must not."""


class FlakesSection(LockSection):
    """The spec's Nix packages, in the spec's order. The section has no artifacts."""

    packages: tuple[FlakePackage, ...]

    def pins(self) -> list[tuple[str, str]]:
        """Return the name and the version of each package."""
        return [(package.name, package.version) for package in self.packages]

    def outputs(self) -> list[str]:
        """Return the store paths of all the packages, after checking that each is safe to pass to Nix."""
        paths = [path for package in self.packages for path in package.outputs.values()]
        if not all(re.fullmatch(_STORE_PATH, path) for path in paths):
            raise InputError("the lock's section `nix` has an invalid store path", hint="run `envbuild lock --upgrade`")
        return paths
