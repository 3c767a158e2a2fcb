"""Memory files that nobody can change once they are sealed, so that what is hashed is what QEMU reads."""

import fcntl
import os
from contextlib import ExitStack
from typing import BinaryIO

from envbuild_core.errors import DigestMismatchError
from envbuild_core.image.chunks import chunk_hashes
from envbuild_core.image.folder import Image


def memory_file(name: str, size: int = 0) -> BinaryIO:
    file = open(os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), "r+b", buffering=0)  # noqa: SIM115
    file.truncate(size)
    return file


def seal(file: BinaryIO) -> None:
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK)


def copy(source: int, offset: int, length: int, target: int) -> None:
    """Copy to the position of `target`. A source that ends early is left for the hash to find."""
    end = offset + length
    while offset < end and (copied := os.sendfile(target, source, offset, end - offset)):
        offset += copied


def sealed_layer(image: Image, layer: str) -> BinaryIO:
    with ExitStack() as stack:
        file = stack.enter_context(memory_file(layer))
        copy(image.fileno(layer), 0, image.manifest.layers[layer].size, file.fileno())
        seal(file)
        if chunk_hashes([file.fileno()]) != [image.config.chunks[layer]]:
            raise DigestMismatchError(f"{layer} changed after it was admitted", hint="pull or sign the image again")
        stack.pop_all()
        return file
