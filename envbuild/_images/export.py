"""Writing an image and its attestations to a folder. `store.export` is the public function that calls this.

The files are written to a staging folder and checked there, and only then moved into place.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from envbuild._images.claims import claimed_sboms
from envbuild._images.sbom import matching_sbom
from envbuild_attest.admission.gather.files import ImageFiles
from envbuild_attest.evidence.statements import sbom_copy
from envbuild_core import progress
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError
from envbuild_core.files import remove_tree
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS, SBOM_COPY, Attestation, read_attestations
from envbuild_core.image.folder import IMAGE_FILES, Image, copy_image, read_manifest
from envbuild_core.image.manifest import MANIFEST, Manifest

SOURCES = "sources"
_STAGING = ".envbuild-export-"


def write_export(folder: Path, target: Path, home: Home, *, sources: Callable[[str, Path], None] | None = None) -> str:
    """Copy the image in `folder` to `target`, and return its digest.

    `target` may be new, empty or an earlier export. An earlier export of the same image keeps its other signers'
    attestations. `sources`, if given, is called with the digest and a new folder, and writes a rebuild's inputs there.
    """
    target = target.resolve()
    source = ImageFiles(folder, home)
    attestations = source.read_attestations() + _earlier_attestations(target, source.read_digest())
    if not attestations:
        progress.warn("the image is not signed, so no host will admit it")
    staged = (target if target.exists() else target.parent) / f"{_STAGING}{os.urandom(4).hex()}"
    staged.mkdir(parents=True)
    try:
        with progress.step(f"Exporting to {target}"):
            copy_image(folder, staged, Manifest.parse(read_manifest(folder)))
            with Image(staged) as image:
                image.check_chunks()
                sbom = _sbom_to_copy(attestations, image, home)
            # In reverse, so that the image's own attestation replaces an earlier export's of the same name.
            for attestation in reversed(attestations):
                remove_tree(staged / ATTESTATIONS / attestation.folder)
                attestation.write(staged / ATTESTATIONS / attestation.folder)
            if sbom:
                (staged / SBOM_COPY).write_bytes(sbom_copy(sbom))
            if sources:
                sources(source.read_digest(), staged / SOURCES)
        _put_in_place(staged, target)
    finally:
        remove_tree(staged)
    return source.read_digest()


def add_attestation(folder: Path, attestation: Attestation) -> None:
    """Add an attestation to the export in `folder`, replacing any of the same name.

    The new one is written in full before the old one is removed, so the export is never left without that signer.
    """
    parent = folder / ATTESTATIONS
    staged = parent / f"{attestation.folder}.{os.urandom(4).hex()}"
    try:
        attestation.write(staged)
    except BaseException:
        remove_tree(staged)
        raise
    remove_tree(parent / attestation.folder)
    staged.rename(parent / attestation.folder)


def _sbom_to_copy(attestations: list[Attestation], image: Image, home: Home) -> dict[str, Any] | None:
    """Return the SBOM to put in the export as plain JSON. If the attestations disagree, a scan of the image decides."""
    sboms = claimed_sboms(attestations, image.digest)
    if len(sboms) > 1:
        return matching_sbom(sboms, image, home)
    return sboms[0] if sboms else None


def _earlier_attestations(target: Path, digest: str) -> list[Attestation]:
    """Return the attestations of an earlier export of the same image in `target`.

    Raises if `target` holds anything but an export, since exporting would delete it.
    """
    if not target.exists():
        return []
    if not target.is_dir():
        raise InputError(f"{target} is not a folder")
    names = {path.name for path in target.iterdir() if not path.name.startswith(_STAGING)}
    if not names:
        return []
    if MANIFEST not in names or not names <= {*IMAGE_FILES, ATTESTATIONS, SBOM_COPY, SOURCES}:
        raise InputError(f"{target} holds files that are not an exported image", hint="name a new or empty folder")
    return read_attestations(target) if digest_bytes(read_manifest(target)) == digest else []


def _put_in_place(staged: Path, target: Path) -> None:
    """Move the staged export to `target`.

    An existing folder is filled rather than replaced, because it may be a mount point or a shell's working folder. The
    manifest is moved last.
    """
    if not target.exists():
        staged.rename(target)
        return
    new = sorted((path.name for path in staged.iterdir()), key=lambda name: name == MANIFEST)
    if not (target / MANIFEST).exists():
        (target / MANIFEST).touch()  # If this export is interrupted, the next still recognises the folder.
    for old in list(target.iterdir()):
        if old != staged and (old.name not in new or old.is_dir()):
            remove_tree(old)
    for name in new:
        (staged / name).replace(target / name)
