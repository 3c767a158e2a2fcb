"""References to images: a name in the store, a digest, an exported folder, a spec, or an `oci://` address.

A reference is parsed once, when the user gives it, and can then be located as often as needed. Parsing makes every path
absolute, so changing the working folder later has no effect. Locating returns the `Candidate` that admission judges:
the image's folder, together with the name that the user asked for.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.admission import AskedName, Candidate, ImageRef
from envbuild_core.digests import is_digest, short
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding
from envbuild_core.image.manifest import MANIFEST
from envbuild_core.image.store import Store

DEFAULT_REF = "./envbuild.toml"
"""The reference that is used when none is given: the spec in the working folder."""


@dataclass(frozen=True)
class NameRef:
    """A name in the store."""

    name: str

    def locate(self, home: Home) -> Candidate:
        """Return the image that the name points to, with the signed name that the name is bound to."""
        store = Store(home)
        digest = store.resolve(self.name).digest
        binding = store.bindings().get(self.name) or Binding()
        return Candidate(store.folder(digest), AskedName(self.name, binding))


@dataclass(frozen=True)
class DigestRef:
    """The digest of a stored image: all of it, or at least the first 12 hex digits, as `envbuild images` shows."""

    text: str

    def locate(self, home: Home) -> Candidate:
        """Return the one stored image whose digest matches."""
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
        """Return the image in the folder."""
        return Candidate(self.folder.resolve())


def parse_ref(ref: str | os.PathLike[str]) -> ImageRef:
    """Return `ref` as a typed reference. Raises `InputError` for a path that is neither a spec nor an export.

    The code for registries and for specs is imported only for those kinds, so that other starts do not pay for it.
    """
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


def locate(ref: str | os.PathLike[str], home: Home) -> Path:
    """Return the folder of the image that `ref` means. This is for commands that do not run admission."""
    return parse_ref(ref).locate(home).folder
