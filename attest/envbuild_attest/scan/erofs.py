"""Reads the plain, uncompressed EROFS that envbuild builds, with no mount.

The scan is only worth something if the guest's kernel sees the same files. So whatever the kernel might read
differently, or whatever this reader would have to pass over, is malformed.
"""

import io
import os
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envbuild_attest.scan.streams import Positioned
from envbuild_attest.scan.tree import TreeEntry
from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.image.manifest import ROOTFS

BLOCK = 4096

_MAGIC = 0xE0F5E1E2
_SUPERBLOCK_AT = 1024
_SUPERBLOCK = struct.Struct("<IIIBBH20xII36xI44s")
_CHECKSUM_FEATURE = 0x1
_HARMLESS_FEATURES = 0x7  # the checksum, per-file times, and a filter for the xattrs that no file may have
_PADDING_FEATURE = 0x1  # concerns only compressed files, and some versions of mkfs.erofs always set it

_SLOT = 32
_COMPACT = struct.Struct("<HHHHI4xI4xHH4x")
_EXTENDED = struct.Struct("<HHH2xQI4xII12xI16x")
_PLAIN, _INLINE = 0, 2
_DIRENT = struct.Struct("<QHBx")
_DIRENT_TYPES = {stat.S_IFREG: 1, stat.S_IFDIR: 2, stat.S_IFLNK: 7}
_MAX_NAME_BYTES = 255


class _Inode(NamedTuple):
    mode: int
    uid: int
    gid: int
    size: int
    start: int
    """Where the content starts in the image."""
    split: int
    """How much of it lies there. The rest is at `tail`, next to the inode."""
    tail: int


class ErofsTree:
    """The `FileTree` of the image behind a descriptor, which it only reads with `pread`."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._size = os.fstat(fd).st_size
        self._nids: dict[str, int] = {}
        first = self._read(0, BLOCK, "its first block")
        magic, checksum, compatible, bits, slots, self._root, blocks, meta, incompatible, rest = (
            _SUPERBLOCK.unpack_from(first, _SUPERBLOCK_AT)
        )
        if magic != _MAGIC:
            raise _malformed("it is not an EROFS file system")
        if 1 << bits != BLOCK:
            raise _malformed(f"its blocks are not of {BLOCK} bytes")
        if compatible & ~_HARMLESS_FEATURES or incompatible & ~_PADDING_FEATURE or slots or any(rest):
            raise _malformed("it uses EROFS features that envbuild does not read")
        if compatible & _CHECKSUM_FEATURE and checksum != _checksum(first[_SUPERBLOCK_AT:]):
            raise _malformed("its superblock has a wrong checksum")
        if blocks * BLOCK > self._size:
            raise _malformed("it is cut short")
        self._size, self._meta = blocks * BLOCK, meta * BLOCK

    def entries(self) -> Iterator[TreeEntry]:
        folders: set[int] = set()
        pending = [("/", self._root, self._root, _DIRENT_TYPES[stat.S_IFDIR])]
        count = path_bytes = content_bytes = 0
        while pending:
            path, nid, parent, declared = pending.pop()
            inode = self._inode(nid, path)
            if _DIRENT_TYPES[stat.S_IFMT(inode.mode)] != declared:
                raise _malformed(f"{path} is not of the type that its folder gives")
            content_bytes += inode.size
            if content_bytes > self._size + limits.MAX_LINKED_BYTES:
                raise _malformed(f"its files share more than the limit of {limits.MAX_LINKED_BYTES:,} bytes")
            yield self._entry(path, nid, inode)
            if not stat.S_ISDIR(inode.mode):
                continue
            if nid in folders:
                raise _malformed(f"the folder {path} is linked twice")
            folders.add(nid)
            prefix, children = os.path.join(path, "").encode(errors="surrogateescape"), []
            for name, child, kind in self._children(path, inode, {b".": nid, b"..": parent}):
                count += 1
                path_bytes += len(prefix) + len(name)
                if len(prefix) + len(name) > limits.MAX_PATH_BYTES:
                    raise _malformed(f"a path in {path[:80]} is over the limit of {limits.MAX_PATH_BYTES:,} bytes")
                if count > limits.MAX_TREE_ENTRIES or path_bytes > limits.MAX_TREE_PATH_BYTES:
                    raise _malformed("it is over the limit on the number of files or the length of their paths")
                children.append(((prefix + name).decode(errors="surrogateescape"), child, nid, kind))
            pending += reversed(children)

    def open(self, path: str) -> BinaryIO:
        inode = self._inode(self._nids[path], path)
        if inode.size <= 16 * BLOCK:
            return io.BytesIO(self._content(inode, 0, inode.size))
        return io.BufferedReader(Positioned(lambda at, size: self._content(inode, at, size), inode.size))

    def _entry(self, path: str, nid: int, inode: _Inode) -> TreeEntry:
        mode = stat.S_IMODE(inode.mode)
        if stat.S_ISDIR(inode.mode):
            return TreeEntry(path, "dir", mode, inode.uid, inode.gid, 0)
        if mode & (stat.S_ISUID | stat.S_ISGID):
            raise _malformed(f"{path} is setuid or setgid")
        if stat.S_ISREG(inode.mode):
            self._nids[path] = nid
            return TreeEntry(path, "file", mode, inode.uid, inode.gid, inode.size)
        if not 0 < inode.size <= limits.MAX_PATH_BYTES or b"\0" in (target := self._content(inode, 0, inode.size)):
            raise _malformed(f"the link {path} has an invalid target")
        return TreeEntry(
            path, "symlink", mode, inode.uid, inode.gid, inode.size, target.decode(errors="surrogateescape")
        )

    def _inode(self, nid: int, path: str) -> _Inode:
        at = self._meta + nid * _SLOT
        raw = self._read(at, _COMPACT.size, path)
        if raw[0] & 1:
            raw = self._read(at, _EXTENDED.size, path)
            form, xattrs, mode, size, block, uid, gid, links = _EXTENDED.unpack(raw)
        else:
            form, xattrs, mode, links, size, block, uid, gid = _COMPACT.unpack(raw)
        layout = form >> 1
        if layout not in (_PLAIN, _INLINE):
            raise _malformed(f"{path} is compressed, chunked or of an unknown layout")
        if xattrs:
            raise _malformed(f"{path} has extended attributes")
        if stat.S_IFMT(mode) not in _DIRENT_TYPES:
            raise _malformed(f"{path} is a device, whiteout, pipe or socket")
        if not links:
            raise _malformed(f"{path} has a link count of zero")
        # For the kernel the whole last block is inline, even when the size is a multiple of the block's.
        split = (size - 1) // BLOCK * BLOCK if layout == _INLINE and size else size
        tail = at + len(raw)
        if tail % BLOCK + size - split > BLOCK:
            raise _malformed(f"the inline data of {path} crosses a block")
        if (split and block * BLOCK + split > self._size) or tail + size - split > self._size:
            raise _malformed(f"{path} lies outside the file system")
        return _Inode(mode, uid, gid, size, block * BLOCK, split, tail)

    def _children(self, path: str, inode: _Inode, dots: dict[bytes, int]) -> Iterator[tuple[bytes, int, int]]:
        """The kernel finds a name by bisection, so a name out of order would be listed and yet not be found."""
        previous = b""
        for at in range(0, inode.size, BLOCK):
            for name, nid, kind in _dirents(self._content(inode, at, min(BLOCK, inode.size - at)), path):
                if name <= previous:
                    raise _malformed(f"the folder {path} has duplicate or unsorted entries")
                previous = name
                if name not in dots:
                    yield name, nid, kind
                elif (nid, kind) != (dots.pop(name), _DIRENT_TYPES[stat.S_IFDIR]):
                    raise _malformed(f"the folder {path} has a wrong `{name.decode()}`")
        if dots:
            raise _malformed(f"the folder {path} lacks `.` or `..`")
        # A look-up reads the last name up to a zero byte, whatever the folder's size says.
        if inode.split % BLOCK and self._read(inode.start + inode.split, 1, path) != b"\0":
            raise _malformed(f"the last name in the folder {path} runs past its end")

    def _content(self, inode: _Inode, at: int, size: int) -> bytes:
        """From `at`: all `size` bytes if they are few, or else at least some."""
        head = min(size, inode.split - at)
        if head <= 0:
            return self._read(inode.tail + at - inode.split, size, "a file")
        data = self._read(inode.start + at, head, "a file")
        return data if head == size or head > 16 * BLOCK else data + self._read(inode.tail, size - head, "a file")

    def _read(self, at: int, size: int, what: str) -> bytes:
        if at + size > self._size or len(data := os.pread(self._fd, size, at)) != size:
            raise _malformed(f"{what} lies outside the file system")
        return data


def _dirents(block: bytes, path: str) -> Iterator[tuple[bytes, int, int]]:
    names_at = int.from_bytes(block[8:10], "little")
    if not 0 < names_at < len(block) or names_at % _DIRENT.size:
        raise _malformed(f"the folder {path} is damaged")
    records = list(_DIRENT.iter_unpack(block[:names_at]))
    ends = [start for _, start, _ in records[1:]] + [len(block.rstrip(b"\0"))]
    for (nid, start, kind), end in zip(records, ends, strict=True):
        name = block[start:end]
        if not 0 < end - start == len(name) <= _MAX_NAME_BYTES or b"/" in name or b"\0" in name:
            raise _malformed(f"the folder {path} has an invalid name")
        yield name, nid, kind


def _checksum(data: bytes) -> int:
    """CRC-32C without its last inversion, of the superblock's block with the checksum's own field zeroed."""
    crc = 0xFFFFFFFF
    for byte in data[:4] + bytes(4) + data[8:]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


def _malformed(what: str) -> MalformedError:
    return MalformedError(f"{ROOTFS} is malformed: {what}")
