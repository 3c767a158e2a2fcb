"""Checks that an image's layer digests, its dm-verity tree and its verity root all describe the same bytes.

The guest's kernel checks each block of the root file system against the verity root in the image's config. The scanner
reads the layer's file directly. If the two disagreed, a guest could accept content that the scanner never saw.

A dm-verity tree is a Merkle tree. Its lowest level holds the salted SHA-256 of each block of data, packed into blocks
and padded with zeros. Each higher level does the same for the level below, up to a level of one block. The hash of that
block is the root.
"""

import hashlib
import os
from collections.abc import Iterator

from envbuild_core.digests import hex_of
from envbuild_core.errors import DigestMismatchError, MalformedError
from envbuild_core.image.folder import Image, check_size
from envbuild_core.image.manifest import ROOTFS, VERITY
from envbuild_core.image.manifest import VERITY_BLOCK_BYTES as BLOCK

_HASHES_PER_BLOCK = BLOCK // hashlib.sha256().digest_size
# How many bytes of one level a single block of the level above covers.
_COVERED_BYTES = _HASHES_PER_BLOCK * BLOCK


def check_layer(image: Image, name: str) -> None:
    """Raise `DigestMismatchError` unless a layer has the size and the digest that the manifest gives it."""
    descriptor = image.manifest.layers[name]
    check_size(name, os.fstat(image.fileno(name)).st_size, descriptor)
    digest = hashlib.sha256()
    for piece in _read_pieces(image.fileno(name), 0, descriptor.size, 2 << 20):
        digest.update(piece)
    if digest.hexdigest() != hex_of(descriptor.digest):
        raise DigestMismatchError(f"{name} differs from its digest in the manifest")


def check_verity(image: Image) -> None:
    """Check each level of the stored verity tree against the level below it, from the data up to the root."""
    size = image.manifest.layers[ROOTFS].size
    if not size or size % BLOCK:
        raise MalformedError(f"{ROOTFS} is not a whole number of blocks, so dm-verity would not cover it")
    levels = _level_sizes(size // BLOCK)
    end = sum(levels) * BLOCK
    if end and image.manifest.layers[VERITY].size != end:
        raise DigestMismatchError(f"{VERITY} has the wrong size for {ROOTFS}")

    salt, tree = bytes.fromhex(image.config.verity.salt), image.fileno(VERITY)
    below = _read_pieces(image.fileno(ROOTFS), 0, size, _COVERED_BYTES)
    for blocks in levels:  # The file holds the top level first, so this works back from its end.
        start = end - blocks * BLOCK
        for offset, piece in zip(range(start, end, BLOCK), below, strict=True):
            if _block_hashes(salt, piece).ljust(BLOCK, b"\0") != os.pread(tree, BLOCK, offset):
                raise DigestMismatchError(f"{VERITY} does not describe {ROOTFS}")
        below = _read_pieces(tree, start, end, _COVERED_BYTES)
        end = start
    if _block_hashes(salt, next(below)).hex() != image.config.verity.root:
        raise DigestMismatchError(f"the verity root in the image's config does not describe {ROOTFS}")


def _level_sizes(blocks: int) -> list[int]:
    """Return the number of blocks in each level of the tree over `blocks` blocks of data, lowest level first."""
    levels = []
    while blocks > 1:
        blocks = (blocks + _HASHES_PER_BLOCK - 1) // _HASHES_PER_BLOCK
        levels.append(blocks)
    return levels


def _block_hashes(salt: bytes, piece: bytes) -> bytes:
    """Return the salted hashes of the blocks in `piece`, concatenated."""
    salted, view, digests = hashlib.sha256(salt), memoryview(piece), []
    for offset in range(0, len(piece), BLOCK):
        digest = salted.copy()
        digest.update(view[offset : offset + BLOCK])
        digests.append(digest.digest())
    return b"".join(digests)


def _read_pieces(fd: int, start: int, end: int, size: int) -> Iterator[bytes]:
    return (os.pread(fd, min(size, end - offset), offset) for offset in range(start, end, size))
