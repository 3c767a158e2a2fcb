"""The references in `nix.packages`, each of which names a flake and a package in it."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from envbuild_builder.spec.local_files import LocalEntry, local_source, walk
from envbuild_builder.spec.model import Spec
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError

_FORGES = ("github", "gitlab", "sourcehut")
_ATTRIBUTE = re.compile(r"[\w'+.-]+", re.ASCII)
_EXAMPLE = 'write "github:OWNER/REPOSITORY/BRANCH#PACKAGE", "git+https://…#PACKAGE" or "./FOLDER#PACKAGE"'


@dataclass(frozen=True)
class FlakeReference:
    """A parsed `FLAKE#PACKAGE`."""

    text: str
    """The whole reference, as the spec has it."""
    flake: str
    """A URL, or a folder relative to the spec."""
    attribute: str
    local: bool

    @classmethod
    def parse(cls, text: str) -> "FlakeReference":
        """Parse a reference. One that would mean something else on another machine is an error."""
        flake, _, attribute = text.partition("#")
        local = flake.startswith((".", "/", "path:"))
        if not _ATTRIBUTE.fullmatch(attribute or "default"):
            raise InputError(f"{text!r} does not name a package of a flake", hint=_EXAMPLE)
        if local and flake.removeprefix("path:").startswith("/"):
            raise InputError(f"the flake of {text!r} must be given relative to the spec", hint=_EXAMPLE)
        if not local and (not re.match(r"[a-z][a-z+]*:", flake) or flake.startswith("flake:")):
            raise InputError(f"{text!r} would depend on this machine's flake registry", hint=_EXAMPLE)
        if re.match(r"[^/]*//[^/@]*:[^/@]*@", flake):
            raise InputError("a flake reference holds a password", hint="give it to Nix or git, not to the spec")
        flake = posixpath.normpath(flake.removeprefix("path:")) if local else flake
        return cls(text, flake, attribute or "default", local)

    @property
    def label(self) -> str:
        """The reference without its host, which is how the image records where a package came from."""
        if self.local or self.flake.partition(":")[0] in _FORGES:
            return f"{self.flake.partition('?')[0]}#{self.attribute}"
        return f"{self.flake.partition('?')[0].rstrip('/').rpartition('/')[2]}#{self.attribute}"

    @property
    def digest(self) -> str:
        """The digest of `text`, by which the lock recognises the reference."""
        return digest_bytes(self.text.encode())

    def at(self, revision: str | None) -> str:
        """Return the flake's URL, pinned to `revision` if one is given."""
        base, _, query = self.flake.partition("?")
        options = dict(parse_qsl(query))
        if not revision:
            return self.flake
        if base.partition(":")[0] in _FORGES:
            base = "/".join([*base.split("/")[:2], revision])
            options = {key: value for key, value in options.items() if key not in ("ref", "rev")}
        elif base.startswith(("git", "hg")):
            options["rev"] = revision
        return base + "?" + urlencode(options, safe="/") if options else base

    def folder(self, spec: Spec) -> Path:
        """Return the folder of a local flake."""
        return local_source(spec, self.flake, self.text)

    def entries(self, spec: Spec) -> Iterator[LocalEntry]:
        """Yield the files of a local flake. The spec's lock is left out, since it holds their hash."""
        lock = spec.folder.resolve() / spec.lock_path.name
        return (entry for entry in walk(self.folder(spec)) if entry[0] != lock)
