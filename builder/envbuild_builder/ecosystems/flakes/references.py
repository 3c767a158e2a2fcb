"""Nix packages: flake references, pinned by revision and hash. Locking evaluates them and builds nothing."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from envbuild_builder.build.sources import flake_digest, reachable
from envbuild_builder.ecosystems import Inputs, Request
from envbuild_builder.lock.file import Section
from envbuild_builder.spec.loading import Spec
from envbuild_core.errors import InputError

_FORGES = ("github", "gitlab", "sourcehut")
_ATTRIBUTE = re.compile(r"[\w'+.-]+", re.ASCII)
_EXAMPLE = 'write "github:OWNER/REPOSITORY/BRANCH#PACKAGE", "git+https://…#PACKAGE" or "./FOLDER#PACKAGE"'


@dataclass(frozen=True)
class FlakeReference:
    text: str
    flake: str
    """A URL, or a folder relative to the spec."""
    attribute: str
    local: bool

    @classmethod
    def parse(cls, text: str) -> "FlakeReference":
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
        """The reference with no address in it, for the lock and the image."""
        if self.local or self.flake.partition(":")[0] in _FORGES:
            return f"{self.flake.partition('?')[0]}#{self.attribute}"
        return f"{self.flake.partition('?')[0].rstrip('/').rpartition('/')[2]}#{self.attribute}"

    def at(self, revision: str | None) -> str:
        """The flake's URL, held to a revision."""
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


def references(spec: Spec) -> list[FlakeReference]:
    return [FlakeReference.parse(text) for text in spec.nix.packages]


def inputs(spec: Spec) -> Inputs | None:
    """A local flake counts with its content, so editing it makes the lock stale."""
    value = [
        [each.text, flake_digest(reachable(spec, each.flake, each.text), spec) if each.local else None]
        for each in references(spec)
    ]
    return Inputs(value) if value else None


def resolve(request: Request) -> Section:
    from envbuild_builder.build.flakes import pin
    from envbuild_builder.build.nix_store import open_nix
    from envbuild_core.digests import digest_bytes

    earlier = {old.get("reference"): old for old in request.previous.details["packages"]} if request.previous else {}
    packages = []
    with open_nix(request.home) as nix:
        for reference in references(request.spec):
            identity = digest_bytes(reference.text.encode())
            kept = None if reference.local or reference.attribute in request.upgrade else earlier.get(identity)
            packages.append(kept or pin(nix, request.spec, reference) | {"reference": identity})
    return Section(details={"packages": packages})
