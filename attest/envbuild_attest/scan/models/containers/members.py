"""What the readers of all archive formats share."""

import io
import re
from collections.abc import Iterator
from typing import IO, BinaryIO, NamedTuple

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

HEAD_BYTES = 4096
"""How much of the start of a stream is read to recognise its format."""

_SEARCH_PIECE_BYTES = 1 << 20
_SEARCH_OVERLAP_BYTES = 256


class DamagedArchiveError(Exception):
    """An archive's list of members cannot be read or trusted. It is raised after every member that could be found.

    The message is stored in inventories as the reason, so do not reword one.
    """


class ArchiveMember(NamedTuple):
    """A file in an archive."""

    name: str
    stream: BinaryIO | None
    """Its content, or None if it is encrypted or stored in an unknown way."""


def slice_of(stream: BinaryIO, start: int, size: int, budget: ScanBudget) -> BinaryIO:
    """Return `size` bytes of a stream, from `start`, as a file whose reads are charged to the budget."""

    def read_at(position: int, wanted: int) -> bytes:
        if start + position >= 1 << 60:  # No stream is this long, and the offset could overflow in `seek`.
            return b""
        stream.seek(start + position)
        data = stream.read(wanted)
        budget.charge_bytes(len(data))
        return data

    return io.BufferedReader(Positioned(read_at, min(max(size, 0), 1 << 60)))


def find_all(stream: BinaryIO, pattern: re.Pattern[bytes]) -> Iterator[int]:
    """Yield the offset of each match in a whole stream. The pattern must match at most 256 bytes."""
    stream.seek(0)
    data, start, latest = b"", 0, -1
    while piece := stream.read(_SEARCH_PIECE_BYTES):
        overlap = data[-_SEARCH_OVERLAP_BYTES:]
        start += len(data) - len(overlap)
        data = overlap + piece
        for match in pattern.finditer(data):
            if start + match.start() > latest:
                latest = start + match.start()
                yield latest


def contains(stream: BinaryIO, pattern: re.Pattern[bytes]) -> bool:
    """Return whether a pattern of at most 256 bytes matches anywhere in a stream."""
    return next(find_all(stream, pattern), None) is not None


class CappedReader(io.BufferedIOBase, IO[bytes]):
    """A stream that refuses to read more than the limit on an archive's index, plus `extra` bytes.

    `zipfile` and `tarfile` read an index or an extended header into memory at whatever size the archive claims.
    """

    def __init__(self, stream: BinaryIO, extra: int = 0) -> None:
        self._stream = stream
        self._allowed = limits.MAX_ARCHIVE_INDEX_BYTES + extra
        self.used = 0
        """The bytes that have been read. Set it to zero to start on another header."""
        self.last_start = b""
        """The first four bytes of the latest read."""

    def read(self, size: int | None = -1, /) -> bytes:
        """Read up to `size` bytes, or raise `OverLimitError`."""
        left = self._allowed - self.used
        data = self._stream.read(size if size is not None and 0 <= size <= left else left + 1)
        self.used += len(data)
        self.last_start = data[:4]
        if self.used > self._allowed:
            raise OverLimitError(f"its index is over the limit of {limits.MAX_ARCHIVE_INDEX_BYTES:,} bytes")
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to a position and return it."""
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        """Return the position of the next read."""
        return self._stream.tell()
