"""The on-disk structures of EROFS, the read-only Linux file system that holds an image's root.

The kernel defines them in `fs/erofs/erofs_fs.h`. The file system is a series of blocks, and numbers are little-endian.

- The superblock, at byte 1024, gives the root folder's inode and the block at which the inodes start.
- An inode describes one file. Its number, the nid, is its offset from that block in units of 32 bytes. It comes in a
  compact form of 32 bytes and an extended form of 64.
- A file's content lies in consecutive blocks. In the inline layout (tail packing), the last block is stored directly
  after the inode instead, which saves space for small files.
- A folder's content is a series of blocks. Each starts with an array of directory entries (dirents), and then has their
  names. A name has no terminator: it ends where the next one starts.
"""

import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from envbuild_core.errors import MalformedError
from envbuild_core.image.manifest import ROOTFS

BLOCK = 4096

_MAGIC = 0xE0F5E1E2
_SUPERBLOCK_OFFSET = 1024
# Magic, checksum, compatible features, log2 of the block size, extension slots, the root's nid, the number of blocks,
# the first block of the inodes, incompatible features, and the remaining fields, which only optional features use.
_SUPERBLOCK = struct.Struct("<IIIBBH20xII36xI44s")
_CHECKSUM_FEATURE = 0x1
# The checksum, per-file times, and a Bloom filter for extended attributes, which no file here may have.
_ALLOWED_COMPATIBLE_FEATURES = 0x7
# Zero padding. It affects only compressed files, but some versions of mkfs.erofs always set it.
_ALLOWED_INCOMPATIBLE_FEATURES = 0x1
_CRC32C_POLYNOMIAL = 0x82F63B78

NID_BYTES = 32
# Format, count of extended attributes, mode, link count, size, first block, uid and gid.
COMPACT_INODE = struct.Struct("<HHHHI4xI4xHH4x")
# The same fields, some of them wider, with the link count last.
EXTENDED_INODE = struct.Struct("<HHH2xQI4xII12xI16x")
# Bit 0 of an inode's format is set in the extended form. The higher bits give the layout of the content.
EXTENDED_FLAG = 0x1
PLAIN_LAYOUT, INLINE_LAYOUT = 0, 2

# The nid, the offset of the name in the block, and the file type.
_DIRENT = struct.Struct("<QHBx")
DIRENT_TYPES = {stat.S_IFREG: 1, stat.S_IFDIR: 2, stat.S_IFLNK: 7}
"""A dirent's code for each type of file that an image may hold."""
_MAX_NAME_BYTES = 255


class Superblock(NamedTuple):
    """The fields of the superblock that are needed to read files."""

    root_nid: int
    size: int
    """The size of the file system in bytes."""
    inodes_offset: int
    """The offset in bytes from which nids count."""


def parse_superblock(first_block: bytes) -> Superblock:
    """Parse the superblock in an image's first block, and refuse any feature that this reader does not implement."""
    magic, checksum, compatible, block_bits, extension_slots, root_nid, blocks, inodes_block, incompatible, rest = (
        _SUPERBLOCK.unpack_from(first_block, _SUPERBLOCK_OFFSET)
    )
    if magic != _MAGIC:
        raise malformed("it is not an EROFS file system")
    if 1 << block_bits != BLOCK:
        raise malformed(f"its block size is not {BLOCK} bytes")
    unknown_features = compatible & ~_ALLOWED_COMPATIBLE_FEATURES or incompatible & ~_ALLOWED_INCOMPATIBLE_FEATURES
    if unknown_features or extension_slots or any(rest):
        raise malformed("it uses EROFS features that envbuild does not read")
    if compatible & _CHECKSUM_FEATURE and checksum != _superblock_checksum(first_block[_SUPERBLOCK_OFFSET:]):
        raise malformed("its superblock has a wrong checksum")
    return Superblock(root_nid, blocks * BLOCK, inodes_block * BLOCK)


def parse_dirents(block: bytes, path: str) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, the nid and the file type of each entry in one block of the folder at `path`."""
    # The number of entries is not stored. The array ends where the first entry's name starts.
    names_offset = int.from_bytes(block[8:10], "little")
    if not 0 < names_offset < len(block) or names_offset % _DIRENT.size:
        raise malformed(f"the folder {path} is damaged")
    dirents = list(_DIRENT.iter_unpack(block[:names_offset]))
    ends = [start for _, start, _ in dirents[1:]] + [len(block.rstrip(b"\0"))]
    for (nid, start, file_type), end in zip(dirents, ends, strict=True):
        name = block[start:end]
        if len(name) != end - start or not 0 < len(name) <= _MAX_NAME_BYTES or b"/" in name or b"\0" in name:
            raise malformed(f"the folder {path} has an invalid name")
        yield name, nid, file_type


def malformed(problem: str) -> MalformedError:
    """Return the error for a root file system that has this problem."""
    return MalformedError(f"{ROOTFS} is malformed: {problem}")


def _superblock_checksum(data: bytes) -> int:
    """Return the CRC-32C of the bytes from the superblock to the end of its block.

    As in the kernel, the checksum's own field counts as zero, and the usual final inversion is left out.
    """
    crc = 0xFFFFFFFF
    for byte in data[:4] + bytes(4) + data[8:]:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (_CRC32C_POLYNOMIAL if crc & 1 else 0)
    return crc
