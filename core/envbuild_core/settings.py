"""`settings.toml`: where this machine downloads from, and how it runs guests. Nothing in it changes an image."""

import os
from dataclasses import dataclass

from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.parsing.hosts import HostPattern
from envbuild_core.parsing.tables import Table

_MIRRORS = ("debian", "debian_security", "debian_snapshot", "python", "npm", "osv")
_ACCELERATORS = ("auto", "kvm", "tcg")


@dataclass(frozen=True)
class Settings:
    mirrors: dict[str, tuple[str, ...]]
    """Base URLs by kind, in the order to try them. A kind that the user has not set is absent."""
    accelerator: str
    expand_variables_for: tuple[HostPattern, ...] = ()
    """The hosts whose addresses, in a project's files, may be filled in with this machine's variables."""

    @classmethod
    def load(cls, home: Home) -> "Settings":
        """The file, overridden by `ENVBUILD_MIRROR_<KIND>` (URLs between spaces) and `ENVBUILD_ACCELERATOR`."""
        keys = ("accelerator", "expand_variables_for", "mirrors")
        table = Table.load(home.settings, keys) if home.settings.exists() else Table({}, keys, home.settings)
        listed = table.table("mirrors", _MIRRORS)
        mirrors = {kind: listed.each(kind, _url) for kind in _MIRRORS if kind in listed}
        for kind in _MIRRORS:
            if (urls := os.environ.get(f"ENVBUILD_MIRROR_{kind.upper()}")) is not None:
                mirrors[kind] = tuple(_url(url) for url in urls.split())
        accelerator = os.environ.get("ENVBUILD_ACCELERATOR") or table.choice("accelerator", _ACCELERATORS, "auto")
        if accelerator not in _ACCELERATORS:
            raise InputError(f"ENVBUILD_ACCELERATOR must be one of {', '.join(_ACCELERATORS)}, not {accelerator!r}")
        return cls(mirrors, accelerator, table.each("expand_variables_for", HostPattern.parse))


def _url(text: str) -> str:
    if not text.startswith(("https://", "http://", "file://")):
        raise InputError("a mirror must start with https://, http:// or file://")
    return text.rstrip("/")
