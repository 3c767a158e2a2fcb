"""Writing an image and its attestations to a folder."""

import os
from collections.abc import Callable
from pathlib import Path

from envbuild._images.claims import claimed_sboms
from envbuild._images.sbom import true_sbom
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


def export(folder: Path, target: Path, home: Home, *, sources: Callable[[str, Path], None] | None = None) -> str:
    """Export the image in `folder` and give its digest. `sources(digest, folder)` adds what a rebuild needs.

    `target` may be new, empty or an earlier export. An earlier export of the same image keeps its other signers.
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
                sboms = claimed_sboms(attestations, image.digest)
                sbom = true_sbom(sboms, image, home) if len(sboms) > 1 else next(iter(sboms), None)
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


def _earlier_attestations(target: Path, digest: str) -> list[Attestation]:
    if not target.exists():
        return []
    if not target.is_dir():
        raise InputError(f"{target} is not a folder")
    names = {path.name for path in target.iterdir() if not path.name.startswith(_STAGING)}
    if names and (MANIFEST not in names or not names <= {*IMAGE_FILES, ATTESTATIONS, SBOM_COPY, SOURCES}):
        raise InputError(f"{target} holds files that are not an exported image", hint="name a new or empty folder")
    return read_attestations(target) if names and digest_bytes(read_manifest(target)) == digest else []


def _put_in_place(staged: Path, target: Path) -> None:
    """A folder that exists is kept, since it may be a mount point or a shell's. Its manifest is replaced last."""
    if not target.exists():
        staged.rename(target)
        return
    new = sorted((path.name for path in staged.iterdir()), key=lambda name: name == MANIFEST)
    if not (target / MANIFEST).exists():
        (target / MANIFEST).touch()  # so that the next export can take over if this one is interrupted
    for old in list(target.iterdir()):
        if old != staged and (old.name not in new or old.is_dir()):
            remove_tree(old)
    for name in new:
        (staged / name).replace(target / name)
