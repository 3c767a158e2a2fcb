"""Stores the content of many files, in their old and new versions, end to end in one file."""

import ctypes
import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace.datatypes import ContentSpan, FileVersion

PIECE_BYTES = 1 << 20
"""The most bytes that are read or sent at a time."""

_BLOCK_BYTES = 4096
_PUNCH_HOLE_AND_KEEP_SIZE = 0x02 | 0x01


class ContentStore:
    """An append-only file whose parts are addressed by `ContentSpan`. Several threads may add to it at once.

    It takes ownership of the descriptor `fd`, and closes it when this object is garbage collected.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._end = os.fstat(fd).st_size
        self._lock = threading.Lock()
        self._compared: dict[tuple[int, int, int], bool] = {}
        self.freed = 0
        """How many bytes `free_when_unused` has given back to the disk."""
        weakref.finalize(self, os.close, fd).atexit = False  # Sandboxes still save their work while Python exits.

    @classmethod
    def temporary(cls, folder: Path) -> "ContentStore":
        """Create a store in `folder`. Its file has no name, so a crash leaves nothing behind."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return cls(os.dup(file.fileno()))

    @classmethod
    def stored(cls, file: Path) -> "ContentStore":
        """Open a saved content file for reading."""
        return cls(os.open(file, os.O_RDONLY))

    @property
    def size(self) -> int:
        """The length of the file, including the parts that are no longer needed."""
        return self._end

    def add(self, pieces: Iterable[bytes], expected: int = 0) -> ContentSpan:
        """Append `pieces` as one span, and return it.

        Room for `expected` bytes is reserved first. A span that outgrows its room may have to be moved.
        """
        start, room, size = self._reserve(expected), expected, 0
        try:
            for piece in pieces:
                if size + len(piece) > room:
                    start, room = self._grow(ContentSpan(start, size), room, size + len(piece))
                self._write(piece, start + size)
                size += len(piece)
        except BaseException:
            self._free(start, size, os.getpid())
            raise
        return ContentSpan(start, size)

    def free_when_unused(self, span: ContentSpan) -> None:
        """Release the disk space of `span` when that object is garbage collected."""
        if span.size >= _BLOCK_BYTES:
            weakref.finalize(span, self._free, span.offset, span.size, os.getpid()).atexit = False

    def sync(self) -> None:
        """Wait until everything that was added is on disk."""
        os.fsync(self._fd)

    def pieces(self, span: ContentSpan) -> Iterator[bytes]:
        """Yield the bytes of `span` in pieces of at most `PIECE_BYTES`."""
        for start in range(0, span.size, PIECE_BYTES):
            wanted = min(PIECE_BYTES, span.size - start)
            piece = os.pread(self._fd, wanted, span.offset + start)
            if len(piece) != wanted:
                raise MalformedError("the saved content of these changes is cut short")
            yield piece

    def read(self, span: ContentSpan, limit: int | None = None) -> bytes:
        """Return the bytes of `span`, or only the first `limit` of them."""
        return b"".join(self.pieces(span if limit is None else ContentSpan(span.offset, min(span.size, limit))))

    def same_bytes(self, one: ContentSpan, other: ContentSpan) -> bool:
        """Return whether two spans hold the same bytes. The result is cached, since every save asks again."""
        if one.size != other.size:
            return False
        if one == other:
            return True
        key = (one.offset, other.offset, one.size)
        if key not in self._compared:
            self._compared[key] = all(a == b for a, b in zip(self.pieces(one), self.pieces(other), strict=True))
        return self._compared[key]

    def digest(self, span: ContentSpan) -> str:
        """Return the SHA-256 of a span, in hex."""
        digest = hashlib.sha256()
        for piece in self.pieces(span):
            digest.update(piece)
        return digest.hexdigest()

    def same_version(self, one: FileVersion | None, other: FileVersion | None) -> bool:
        """Return whether two versions have the same kind, mode and bytes, or are both None."""
        if one is None or other is None:
            return one is other
        return (one.is_link, one.mode) == (other.is_link, other.mode) and self.same_bytes(one.span, other.span)

    def _reserve(self, size: int) -> int:
        with self._lock:
            self._end += size
            return self._end - size

    def _grow(self, written: ContentSpan, room: int, needed: int) -> tuple[int, int]:
        """Make room for `needed` bytes in a span that is being added, and return the room's offset and size.

        The span grows in place if it is the last in the file. Otherwise it is moved to the end.
        """
        with self._lock:
            if written.offset + room == self._end:
                self._end = written.offset + needed
                return written.offset, needed
        start = position = self._reserve(2 * needed)
        for piece in self.pieces(written):
            self._write(piece, position)
            position += len(piece)
        self._punch_hole(written.offset, written.size)
        return start, 2 * needed

    def _write(self, piece: bytes, offset: int) -> None:
        rest = memoryview(piece)
        while rest:
            rest = rest[os.pwrite(self._fd, rest, offset + len(piece) - len(rest)) :]

    def _free(self, offset: int, size: int, owner: int) -> None:
        if os.getpid() == owner:  # A forked child shares the file, and its parent may still need the span.
            freed = self._punch_hole(offset, size)
            self.freed += freed

    def _punch_hole(self, offset: int, size: int) -> int:
        """Release the whole blocks in a range, and return how many bytes that was."""
        start = offset + -offset % _BLOCK_BYTES
        length = (offset + size - start) // _BLOCK_BYTES * _BLOCK_BYTES
        if length <= 0:
            return 0
        arguments = (self._fd, _PUNCH_HOLE_AND_KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(length))
        return length if ctypes.CDLL(None).fallocate(*arguments) == 0 else 0
