"""References to images. A REF is parsed once, when the user gives it, and is then located as often as needed.

Parsing makes every path absolute, so a later change of the working folder changes nothing. Locating gives admission a
`Candidate`: the image's folder, together with the name that was asked for.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild_attest.admission import AskedName, Candidate, Verdict
from envbuild_core.digests import is_digest, short
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding
from envbuild_core.image.manifest import MANIFEST
from envbuild_core.image.store import Store

DEFAULT_REF = "./envbuild.toml"

RegistryReference = str | os.PathLike[str]


class ImageRef(Protocol):
    """A parsed reference to an image."""

    def locate(self, home: Home) -> Candidate:
        """Find the image that the reference means now. Nothing is checked, and only `oci://` uses the network."""


@dataclass(frozen=True)
class NameRef:
    """A name in the store."""

    name: str

    def locate(self, home: Home) -> Candidate:
        store = Store(home)
        digest = store.resolve(self.name).digest
        binding = store.bindings().get(self.name) or Binding()
        return Candidate(store.folder(digest), AskedName(self.name, binding))


@dataclass(frozen=True)
class DigestRef:
    """A whole digest, or as much of it as `envbuild images` shows."""

    text: str

    def locate(self, home: Home) -> Candidate:
        store, text = Store(home), self.text
        if is_digest(text):
            matches = [text] if store.has(text) else []
        else:
            matches = [each for each in store.digests() if each.startswith(text) and text.startswith(short(each))]
        if len(matches) != 1:
            raise InputError(
                f"the store has {'more than one' if matches else 'no'} image {text}",
                hint="give at least 12 hex digits of a digest from `envbuild images`",
            )
        return Candidate(store.folder(matches[0]))


@dataclass(frozen=True)
class ExportRef:
    """A folder that `envbuild export` wrote."""

    folder: Path

    def locate(self, home: Home) -> Candidate:
        return Candidate(self.folder.resolve())


def parse_ref(ref: RegistryReference) -> ImageRef:
    """Decide what kind of reference `ref` is. Registries' and specs' code is imported only when it is needed."""
    if isinstance(ref, str) and ref.startswith("oci://"):
        from envbuild._images.registry_ref import RegistryRef

        return RegistryRef.parse(ref)
    if isinstance(ref, str) and ref.startswith("sha256:"):
        return DigestRef(ref)
    if isinstance(ref, str) and "/" not in ref and not ref.endswith(".toml") and ref not in (".", ".."):
        return NameRef(ref)

    path = Path(ref)
    if os.path.lexists(path / MANIFEST):
        return ExportRef(path.absolute())
    for spec in (path, path / DEFAULT_REF):
        if spec.is_file():
            from envbuild._images.spec_ref import SpecRef

            return SpecRef(spec.absolute())
    if path.is_dir():
        raise InputError(f"{path} is not an exported image: it has no {MANIFEST}", hint="`envbuild export` writes one")
    hint = "name an image from `envbuild images`, or start a spec with `envbuild init`" if ref == DEFAULT_REF else None
    raise InputError(f"{ref} does not exist", hint=hint)


def locate(ref: RegistryReference, home: Home) -> Path:
    """The folder of the image that `ref` means, for commands that admit nothing."""
    return parse_ref(ref).locate(home).folder


def settle_name(candidate: Candidate, verdict: Verdict, home: Home) -> None:
    """Bind the name that was asked for, once trusted signers have vouched for the image that it led to."""
    if candidate.name and verdict.name and verdict.check("signature").status == "pass":
        settled = Binding((verdict.name,))
        if candidate.name.binding != settled:
            Store(home).bindings().set(candidate.name.text, settled)
