"""The bytes of a workspace's files, before and after, laid end to end in one file."""

import ctypes
import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild_core.errors import MalformedError

PIECE_BYTES = 1 << 20

_BLOCK_BYTES = 4096
_PUNCH_HOLE_AND_KEEP_SIZE = 0x02 | 0x01


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Span:
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Version:
    """A file or a link at one time. A link's content is its target."""

    span: Span
    mode: int
    is_link: bool = False


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    old: Version | None
    new: Version | None
    held: str | None = None
    """Why it is written only when the user names it."""
    moved_to: str | None = None
    """Where the guest has the old content now. This change is written only together with that one."""
    kept: bool = False
    """Whether it comes back even if the host ignores it, because `--keep` names it or git tracks it."""

    @property
    def status(self) -> str:
        """`added`, `modified` or `deleted`."""
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @property
    def written(self) -> Version | None:
        """What the host gets: the guest's version, except that a guest cannot let everyone write to a file."""
        if self.new is None or self.new.is_link:
            return self.new
        was_open = self.old is not None and not self.old.is_link and self.old.mode & 0o002
        return Version(self.new.span, self.new.mode & (0o777 if was_open else 0o775))


class Content:
    """An append-only file that several threads may add to. It closes when the last user of this lets go of it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._end = os.fstat(fd).st_size
        self._lock = threading.Lock()
        self._compared: dict[tuple[int, int, int], bool] = {}
        self.freed = 0
        """How many bytes `free_when_unused` has given back to the disk."""
        weakref.finalize(self, os.close, fd).atexit = False  # Sandboxes still save their work while Python exits.

    @classmethod
    def temporary(cls, folder: Path) -> "Content":
        """One with no name, so that a crash leaves nothing behind."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return cls(os.dup(file.fileno()))

    @classmethod
    def stored(cls, file: Path) -> "Content":
        return cls(os.open(file, os.O_RDONLY))

    @property
    def size(self) -> int:
        """How far the file reaches, whether or not all of it is still needed."""
        return self._end

    def add(self, pieces: Iterable[bytes], expected: int = 0) -> Span:
        """Append `pieces` as one span. Room for the `expected` size is set aside first, which saves moving it later."""
        start, room, size = self._reserve(expected), expected, 0
        try:
            for piece in pieces:
                if size + len(piece) > room:
                    start, room = self._grow(Span(start, size), room, size + len(piece))
                self._write(piece, start + size)
                size += len(piece)
        except BaseException:
            self._free(start, size, os.getpid())
            raise
        return Span(start, size)

    def free_when_unused(self, span: Span) -> None:
        """Give the disk space of `span` back once nothing refers to that object any more."""
        if span.size >= _BLOCK_BYTES:
            weakref.finalize(span, self._free, span.offset, span.size, os.getpid()).atexit = False

    def sync(self) -> None:
        os.fsync(self._fd)

    def pieces(self, span: Span) -> Iterator[bytes]:
        for start in range(0, span.size, PIECE_BYTES):
            wanted = min(PIECE_BYTES, span.size - start)
            piece = os.pread(self._fd, wanted, span.offset + start)
            if len(piece) != wanted:
                raise MalformedError("the saved content of these changes is cut short")
            yield piece

    def read(self, span: Span, limit: int | None = None) -> bytes:
        return b"".join(self.pieces(span if limit is None else Span(span.offset, min(span.size, limit))))

    def equal(self, one: Span, other: Span) -> bool:
        if one.size != other.size:
            return False
        if one == other:
            return True
        key = (one.offset, other.offset, one.size)
        if key not in self._compared:
            self._compared[key] = all(a == b for a, b in zip(self.pieces(one), self.pieces(other), strict=True))
        return self._compared[key]

    def digest(self, span: Span) -> str:
        """The SHA-256 of a span, in hex."""
        digest = hashlib.sha256()
        for piece in self.pieces(span):
            digest.update(piece)
        return digest.hexdigest()

    def same(self, one: Version | None, other: Version | None) -> bool:
        if one is None or other is None:
            return one is other
        return (one.is_link, one.mode) == (other.is_link, other.mode) and self.equal(one.span, other.span)

    def _reserve(self, size: int) -> int:
        with self._lock:
            self._end += size
            return self._end - size

    def _grow(self, written: Span, room: int, needed: int) -> tuple[int, int]:
        """The start and size of more room for a span that is being added. It moves if another lies behind it."""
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
