"""An image's folder, which looks the same in the store and in an export."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from envbuild_core import limits
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import DigestMismatchError
from envbuild_core.files import Lease, open_regular, read_regular
from envbuild_core.image.chunks import CHUNK_BYTES, chunk_hashes
from envbuild_core.image.manifest import (
    CONFIG,
    CONFIG_TYPE,
    LAYER_TYPES,
    MANIFEST,
    Descriptor,
    ImageConfig,
    Manifest,
    SandboxDefaults,
    Verity,
)

IMAGE_FILES = (*LAYER_TYPES, CONFIG, MANIFEST)


class Image:
    """An open image. Its layers are held as descriptors, so what is hashed here is what later readers get."""

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or Manifest.parse(read_manifest(folder))
        self.digest = self.manifest.digest
        self.config = read_config(folder, self.manifest)
        self.checked = False
        with ExitStack() as stack:
            stack.callback(Lease(folder).close)
            self._files = {name: stack.enter_context(open_regular(folder / name)) for name in LAYER_TYPES}
            self._stack = stack.pop_all()

    def fileno(self, layer: str) -> int:
        """The layer's descriptor. It is shared: read it with `os.pread`."""
        return self._files[layer].fileno()

    def read(self, layer: str) -> bytes:
        """A whole layer other than the root, unchecked."""
        return os.pread(self.fileno(layer), self.manifest.layers[layer].size, 0)

    def check_chunks(self) -> None:
        """Hash every byte of every layer, on all cores, against the config."""
        for name, descriptor in self.manifest.layers.items():
            check_size(name, os.fstat(self.fileno(name)).st_size, descriptor)
        for name, found in zip(LAYER_TYPES, chunk_hashes([self.fileno(n) for n in LAYER_TYPES]), strict=True):
            expected = self.config.chunks[name]
            if found != expected:
                first = next((n for n, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b), 0)
                raise DigestMismatchError(f"{name} differs from the manifest in its chunk at {first * CHUNK_BYTES}")
        self.checked = True

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_manifest(folder: Path) -> bytes:
    return read_regular(folder / MANIFEST, limits.MAX_MANIFEST_BYTES)


def read_config(folder: Path, manifest: Manifest) -> ImageConfig:
    raw = read_regular(folder / CONFIG, limits.MAX_CONFIG_BYTES)
    check_size(CONFIG, len(raw), manifest.config)
    if digest_bytes(raw) != manifest.config.digest:
        raise DigestMismatchError(f"{CONFIG} differs from the manifest")
    return ImageConfig.parse(raw)


def check_size(name: str, size: int, descriptor: Descriptor) -> None:
    if size != descriptor.size:
        raise DigestMismatchError(f"{name} has {size:,} bytes, and the manifest says {descriptor.size:,}")


def describe(folder: Path, *, name: str, verity: Verity, env: Mapping[str, str], sandbox: SandboxDefaults) -> Manifest:
    """Write the config and the manifest for the layers in `folder`."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        digests = {layer: pool.submit(digest_file, folder / layer) for layer in LAYER_TYPES}
        descriptors = [stack.enter_context(open_regular(folder / layer)).fileno() for layer in LAYER_TYPES]
        chunks = dict(zip(LAYER_TYPES, chunk_hashes(descriptors), strict=True))
    config = ImageConfig(name, verity, chunks, env, sandbox).to_bytes()
    manifest = Manifest.create(
        Descriptor(CONFIG_TYPE, digest_bytes(config), len(config)),
        {n: Descriptor(kind, digests[n].result(), (folder / n).stat().st_size) for n, kind in LAYER_TYPES.items()},
    )
    (folder / CONFIG).write_bytes(config)
    (folder / MANIFEST).write_bytes(manifest.raw)
    return manifest


def copy_image(source: Path, target: Path, manifest: Manifest) -> None:
    """Copy an untrusted image into the folder `target`: regular files only, and no more than `manifest` lists."""
    for name, descriptor in {**manifest.layers, CONFIG: manifest.config}.items():
        with open_regular(source / name) as reader, (target / name).open("wb") as writer:
            check_size(name, os.fstat(reader.fileno()).st_size, descriptor)
            left = descriptor.size
            while data := reader.read(min(left, limits.MIB)):
                left -= writer.write(data)
    (target / MANIFEST).write_bytes(manifest.raw)
