"""Reads the files in an image's root file system without mounting it. Read `erofs_format.py` first for the format.

A scan means something only if the guest's kernel sees the same files as this reader. A crafted image could otherwise
show one tree to the scanner and another to the guest, which is known as a parser differential. So the reader accepts
only the plain, uncompressed EROFS that envbuild builds. It raises `MalformedError` for anything that the kernel might
read differently, and for anything that it would have to skip.
"""

import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envbuild_attest.scan.erofs_format import (
    BLOCK,
    COMPACT_INODE,
    DIRENT_TYPES,
    EXTENDED_FLAG,
    EXTENDED_INODE,
    INLINE_LAYOUT,
    NID_BYTES,
    PLAIN_LAYOUT,
    malformed,
    parse_dirents,
    parse_superblock,
)
from envbuild_attest.scan.streams import Positioned
from envbuild_attest.scan.tree import TreeEntry
from envbuild_core import limits

_SMALL_FILE_BYTES = 16 * BLOCK


class _Inode(NamedTuple):
    """A file's attributes, and the places in the image that hold its content."""

    mode: int
    uid: int
    gid: int
    size: int
    body_offset: int
    """Where the file's own blocks start."""
    body_size: int
    """How many bytes of the content are in those blocks. The rest is the inline tail."""
    tail_offset: int
    """Where the inline tail starts, which is directly after the inode."""


class ErofsTree:
    """The `FileTree` of the EROFS image that is open as the descriptor `fd`.

    The descriptor is read only with `pread`, so threads can share it. The caller keeps it open, and closes it.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._size = os.fstat(fd).st_size
        self._file_nids: dict[str, int] = {}
        superblock = parse_superblock(self._read(0, BLOCK, "its first block"))
        if superblock.size > self._size:
            raise malformed("it is cut short")
        self._size = superblock.size
        self._root_nid = superblock.root_nid
        self._inodes_offset = superblock.inodes_offset

    def entries(self) -> Iterator[TreeEntry]:
        """Yield every entry, depth first and in order of name, and check each one on the way."""
        seen_folders: set[int] = set()
        # Each item is a path, its nid, its parent's nid, and the file type that the parent's dirent gives it.
        pending = [("/", self._root_nid, self._root_nid, DIRENT_TYPES[stat.S_IFDIR])]
        count = path_bytes = content_bytes = 0
        while pending:
            path, nid, parent_nid, dirent_type = pending.pop()
            inode = self._inode(nid, path)
            if DIRENT_TYPES[stat.S_IFMT(inode.mode)] != dirent_type:
                raise malformed(f"{path} is not of the type that its folder gives")
            # Files can share blocks, as hard links do, so a small image could hold an unbounded amount to hash.
            content_bytes += inode.size
            if content_bytes > self._size + limits.MAX_LINKED_BYTES:
                raise malformed(f"its files share more than the limit of {limits.MAX_LINKED_BYTES:,} bytes")
            yield self._entry(path, nid, inode)
            if not stat.S_ISDIR(inode.mode):
                continue

            if nid in seen_folders:  # This also rules out a cycle.
                raise malformed(f"the folder {path} is linked twice")
            seen_folders.add(nid)
            prefix = os.path.join(path, "").encode(errors="surrogateescape")
            children = []
            for name, child_nid, child_type in self._children(path, inode, nid, parent_nid):
                count += 1
                path_bytes += len(prefix) + len(name)
                if len(prefix) + len(name) > limits.MAX_PATH_BYTES:
                    raise malformed(f"a path in {path[:80]} is over the limit of {limits.MAX_PATH_BYTES:,} bytes")
                if count > limits.MAX_TREE_ENTRIES or path_bytes > limits.MAX_TREE_PATH_BYTES:
                    raise malformed("it is over the limit on the number of files or the length of their paths")
                children.append(((prefix + name).decode(errors="surrogateescape"), child_nid, nid, child_type))
            pending += reversed(children)

    def open(self, path: str) -> BinaryIO:
        """Return a seekable reader of a regular file, which `entries` must already have yielded."""
        inode = self._inode(self._file_nids[path], path)
        if inode.size <= _SMALL_FILE_BYTES:
            return io.BytesIO(self._content(inode, 0, inode.size))
        return io.BufferedReader(Positioned(lambda offset, size: self._content(inode, offset, size), inode.size))

    def _entry(self, path: str, nid: int, inode: _Inode) -> TreeEntry:
        """Return the entry for an inode. For a regular file, also remember the nid for `open`."""
        mode = stat.S_IMODE(inode.mode)
        if stat.S_ISDIR(inode.mode):
            return TreeEntry(path, "dir", mode, inode.uid, inode.gid, 0)
        if mode & (stat.S_ISUID | stat.S_ISGID):
            raise malformed(f"{path} is setuid or setgid")
        if stat.S_ISREG(inode.mode):
            self._file_nids[path] = nid
            return TreeEntry(path, "file", mode, inode.uid, inode.gid, inode.size)
        # The kernel would end a link's target at a zero byte.
        if not 0 < inode.size <= limits.MAX_PATH_BYTES or b"\0" in (target := self._content(inode, 0, inode.size)):
            raise malformed(f"the link {path} has an invalid target")
        return TreeEntry(
            path, "symlink", mode, inode.uid, inode.gid, inode.size, target.decode(errors="surrogateescape")
        )

    def _inode(self, nid: int, path: str) -> _Inode:
        """Read and check an inode. `path` is only for messages."""
        offset = self._inodes_offset + nid * NID_BYTES
        raw = self._read(offset, COMPACT_INODE.size, path)
        if raw[0] & EXTENDED_FLAG:
            raw = self._read(offset, EXTENDED_INODE.size, path)
            format, xattrs, mode, size, first_block, uid, gid, links = EXTENDED_INODE.unpack(raw)
        else:
            format, xattrs, mode, links, size, first_block, uid, gid = COMPACT_INODE.unpack(raw)
        layout = format >> 1
        if layout not in (PLAIN_LAYOUT, INLINE_LAYOUT):
            raise malformed(f"{path} is compressed, chunked or of an unknown layout")
        # The guest mounts the root under overlayfs, where an extended attribute or a whiteout (a special device file)
        # can hide or redirect a path. An extended attribute can also give a program capabilities.
        if xattrs:
            raise malformed(f"{path} has extended attributes")
        if stat.S_IFMT(mode) not in DIRENT_TYPES:
            raise malformed(f"{path} is a device, whiteout, pipe or socket")
        if not links:
            raise malformed(f"{path} has a link count of zero")

        # In the inline layout the kernel takes the last block as the tail, even when that block is full.
        body_size = (size - 1) // BLOCK * BLOCK if layout == INLINE_LAYOUT and size else size
        body_offset = first_block * BLOCK
        tail_size = size - body_size
        tail_offset = offset + len(raw)
        if tail_offset % BLOCK + tail_size > BLOCK:
            raise malformed(f"the inline data of {path} crosses a block")
        if (body_size and body_offset + body_size > self._size) or tail_offset + tail_size > self._size:
            raise malformed(f"{path} lies outside the file system")
        return _Inode(mode, uid, gid, size, body_offset, body_size, tail_offset)

    def _children(self, path: str, inode: _Inode, nid: int, parent_nid: int) -> Iterator[tuple[bytes, int, int]]:
        """Yield the name, the nid and the file type of each entry in a folder, apart from `.` and `..`."""
        missing_dots = {b".": nid, b"..": parent_nid}
        previous = b""
        for offset in range(0, inode.size, BLOCK):
            block = self._content(inode, offset, min(BLOCK, inode.size - offset))
            for name, child_nid, child_type in parse_dirents(block, path):
                # The kernel finds a name by binary search, so it would list a name that is out of order but miss it.
                if name <= previous:
                    raise malformed(f"the folder {path} has duplicate or unsorted entries")
                previous = name
                if name not in missing_dots:
                    yield name, child_nid, child_type
                elif (child_nid, child_type) != (missing_dots.pop(name), DIRENT_TYPES[stat.S_IFDIR]):
                    raise malformed(f"the folder {path} has a wrong `{name.decode()}`")
        if missing_dots:
            raise malformed(f"the folder {path} lacks `.` or `..`")
        # When the kernel looks a name up, it reads a block's last name up to a zero byte, whatever the folder's size.
        if inode.body_size % BLOCK and self._read(inode.body_offset + inode.body_size, 1, path) != b"\0":
            raise malformed(f"the last name in the folder {path} runs past its end")

    def _content(self, inode: _Inode, offset: int, size: int) -> bytes:
        """Read `size` bytes of a file from `offset`. The range must lie within the file.

        A read of up to `_SMALL_FILE_BYTES` is always complete. A larger one may stop at the end of the body, which
        avoids copying a large buffer just to append the tail.
        """
        from_body = min(size, inode.body_size - offset)
        if from_body <= 0:
            return self._read(inode.tail_offset + offset - inode.body_size, size, "a file")
        data = self._read(inode.body_offset + offset, from_body, "a file")
        if from_body == size or from_body > _SMALL_FILE_BYTES:
            return data
        return data + self._read(inode.tail_offset, size - from_body, "a file")

    def _read(self, offset: int, size: int, what: str) -> bytes:
        """Read exactly `size` bytes of the image. `what` names them in the error if they are out of bounds."""
        if offset + size > self._size or len(data := os.pread(self._fd, size, offset)) != size:
            raise malformed(f"{what} lies outside the file system")
        return data
