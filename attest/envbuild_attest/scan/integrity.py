"""Proves that the manifest's layer digests, the verity tree and its root all describe the same bytes."""

import hashlib
import os
from collections.abc import Iterator

from envbuild_core.digests import hex_of
from envbuild_core.errors import DigestMismatchError, MalformedError
from envbuild_core.image.folder import Image, check_size
from envbuild_core.image.manifest import ROOTFS, VERITY
from envbuild_core.image.manifest import VERITY_BLOCK_BYTES as BLOCK

_FAN_OUT = BLOCK // hashlib.sha256().digest_size


def check_layer(image: Image, name: str) -> None:
    descriptor = image.manifest.layers[name]
    check_size(name, os.fstat(image.fileno(name)).st_size, descriptor)
    digest = hashlib.sha256()
    for piece in _pieces(image.fileno(name), 0, descriptor.size, 2 << 20):
        digest.update(piece)
    if digest.hexdigest() != hex_of(descriptor.digest):
        raise DigestMismatchError(f"{name} differs from its digest in the manifest")


def check_verity(image: Image) -> None:
    """Check each level of the stored tree against the one below it. The file holds the top level first."""
    size = image.manifest.layers[ROOTFS].size
    if not size or size % BLOCK:
        raise MalformedError(f"{ROOTFS} is not a whole number of blocks, so dm-verity would not cover it")
    levels = [size // BLOCK]
    while levels[-1] > 1:
        levels.append(-(-levels[-1] // _FAN_OUT))
    end = sum(levels[1:]) * BLOCK
    if end and image.manifest.layers[VERITY].size != end:
        raise DigestMismatchError(f"{VERITY} has the wrong size for {ROOTFS}")

    salt, tree = bytes.fromhex(image.config.verity.salt), image.fileno(VERITY)
    below = _pieces(image.fileno(ROOTFS), 0, size, _FAN_OUT * BLOCK)
    for blocks in levels[1:]:
        start = end - blocks * BLOCK
        for at, piece in zip(range(start, end, BLOCK), below, strict=True):
            if _hashes(salt, piece).ljust(BLOCK, b"\0") != os.pread(tree, BLOCK, at):
                raise DigestMismatchError(f"{VERITY} does not describe {ROOTFS}")
        below, end = _pieces(tree, start, end, _FAN_OUT * BLOCK), start
    if _hashes(salt, next(below)).hex() != image.config.verity.root:
        raise DigestMismatchError(f"the verity root in the image's config does not describe {ROOTFS}")


def _hashes(salt: bytes, piece: bytes) -> bytes:
    salted, blocks, digests = hashlib.sha256(salt), memoryview(piece), []
    for at in range(0, len(piece), BLOCK):
        digest = salted.copy()
        digest.update(blocks[at : at + BLOCK])
        digests.append(digest.digest())
    return b"".join(digests)


def _pieces(fd: int, start: int, end: int, size: int) -> Iterator[bytes]:
    return (os.pread(fd, min(size, end - at), at) for at in range(start, end, size))
