"""The bytes of a workspace's files, before and after, laid end to end in one file."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild_core.errors import MalformedError

PIECE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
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
    """Only ever appended to. The file closes when the last user of this lets go of it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._end = os.fstat(fd).st_size
        weakref.finalize(self, os.close, fd)

    @classmethod
    def temporary(cls, folder: Path) -> "Content":
        """One with no name, so that a crash leaves nothing behind."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return cls(os.dup(file.fileno()))

    @classmethod
    def stored(cls, file: Path) -> "Content":
        return cls(os.open(file, os.O_RDONLY))

    def add(self, pieces: Iterable[bytes]) -> Span:
        start = self._end
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                written = os.pwrite(self._fd, rest, self._end)
                self._end += written
                rest = rest[written:]
        return Span(start, self._end - start)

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
        return one == other or all(a == b for a, b in zip(self.pieces(one), self.pieces(other), strict=True))

    def same(self, one: Version | None, other: Version | None) -> bool:
        if one is None or other is None:
            return one is other
        return (one.is_link, one.mode) == (other.is_link, other.mode) and self.equal(one.span, other.span)
