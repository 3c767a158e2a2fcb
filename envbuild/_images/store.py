"""Listing the images in this host's store, dropping their names, and copying one out to a folder."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from envbuild._images.export import write_export
from envbuild._images.refs import locate
from envbuild._images.registry_ref import RegistryRef
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS
from envbuild_core.image.folder import IMAGE_FILES
from envbuild_core.image.manifest import MANIFEST
from envbuild_core.image.store import Store, Tag


@dataclass(frozen=True)
class StoredImage:
    """An image in the store, under one of its names."""

    name: str | None
    """None for an image that no name points to, which `gc` may remove."""
    digest: str
    size: int
    """The size of the image's files in bytes, without its attestations."""
    signers: tuple[str, ...]
    """The signer ids under which its attestations are filed. They are not verified: `verify` does that."""
    added: datetime
    origin: str | None
    """`local` for an image built here, the `oci://` repository for a pulled one, and None for one without a name."""


@dataclass(frozen=True)
class ExportedImage:
    """An image that `export` wrote to a folder."""

    digest: str
    folder: Path
    """An absolute path, which is also a reference to the image."""


def list_images() -> list[StoredImage]:
    """Return an entry for each name in the store, followed by an entry for each image that has no name."""
    store = Store(Home.current())
    with store.lock(shared=True):
        tags = [tag for tag in store.tags() if store.has(tag.digest)]
        unnamed = sorted(set(store.digests()) - {tag.digest for tag in tags})
        named_images = [_describe(store, tag.digest, tag) for tag in tags]
        return named_images + [_describe(store, digest, None) for digest in unnamed]


def forget_name(name: str) -> None:
    """Drop a name from the store, so that `gc` may remove its image.

    This also drops the name's binding, so the name may next stand for an image with another signed name. For an
    `oci://` tag, only the binding is dropped.
    """
    store = Store(Home.current())
    if not name.startswith("oci://"):
        store.untag(name)
    elif not RegistryRef.parse(name).forget(store.bindings()):
        raise InputError(f"{name} is not bound to a signed name")


def export(ref: str | os.PathLike[str], folder: str | os.PathLike[str], *, sources: bool = False) -> ExportedImage:
    """Write an image and its attestations to `folder`, which must be new, empty or an earlier export.

    With `sources`, the spec, the lock, the local files and every download are added, so that the image can be rebuilt
    offline. That works only for an image that was built on this host.
    """
    home = Home.current()
    add_sources = None
    if sources:
        from envbuild._images.build import export_sources

        add_sources = export_sources
    digest = write_export(locate(ref, home), Path(folder), home, sources=add_sources)
    return ExportedImage(digest, Path(folder).resolve())


def _describe(store: Store, digest: str, tag: Tag | None) -> StoredImage:
    folder = store.folder(digest)
    return StoredImage(
        name=tag.name if tag else None,
        digest=digest,
        size=sum((folder / name).stat().st_size for name in IMAGE_FILES if (folder / name).exists()),
        signers=tuple(sorted(path.name for path in folder.glob(f"{ATTESTATIONS}/*"))),
        added=datetime.fromtimestamp((folder / MANIFEST).stat().st_mtime, UTC),
        origin=tag.origin if tag else None,
    )
