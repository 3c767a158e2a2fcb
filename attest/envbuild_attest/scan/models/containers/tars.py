"""Lists the members of a tar archive, which is a series of headers and data in blocks of 512 bytes.

`tarfile` only parses the headers. Where it stops, at damage or at the blocks of zeros that end an archive, the search
goes on for another valid header. GNU tar does the same, and so does Python with `ignore_zeros`.
"""

import bisect
import io
import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envbuild_attest.scan.models.budget import ScanBudget
from envbuild_attest.scan.models.containers.members import ArchiveMember, CappedReader, DamagedArchiveError, slice_of
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

_CHECKSUM = re.compile(rb" *[0-7]+[\0 ]")
_PARSE_ERRORS = (tarfile.TarError, ValueError, OverflowError, RecursionError, IndexError)


class _Extent(NamedTuple):
    """A part of a sparse file that holds data. All that lies between such parts is zeros."""

    start: int
    end: int
    stored_at: int
    """Where its data is, counted from the start of the member's data."""


def is_tar(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is a tar archive.

    Old tar formats have no signature, so the test is that the first header has a valid checksum.
    """
    if not _CHECKSUM.match(head, 148, 156):
        return False
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError):
        return False
    return True


def tar_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of a tar archive that have content, and then raise `DamagedArchiveError` if it is damaged."""
    damage = ""
    position = 0
    while (start := _next_header(stream, position, budget)) is not None:
        budget.charge_member()
        try:
            yield from _members_from(stream, start, budget)
        except DamagedArchiveError as error:
            damage = damage or str(error)
        position = max(stream.tell(), start + 1)
        position += -position % tarfile.BLOCKSIZE
    if damage:
        raise DamagedArchiveError(damage)


def _next_header(stream: BinaryIO, position: int, budget: ScanBudget) -> int | None:
    """Return the offset of the first valid header from `position` on, or None if there is none."""
    if position >= 1 << 60:  # No stream is this long, and the offset could overflow in `seek`.
        return None
    stream.seek(position)
    while block := stream.read(tarfile.BLOCKSIZE):
        budget.charge_bytes(len(block))
        if is_tar(block):
            return position
        position += len(block)
    return None


def _members_from(stream: BinaryIO, start: int, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members from the header at `start` on, and leave the stream after the last block that was parsed."""
    stream.seek(start)
    capped = CappedReader(stream)
    try:
        archive = tarfile.TarFile(fileobj=capped, encoding="utf-8")
        reached = start
        while info := archive.next():
            budget.charge_member()
            capped.used = 0
            # `tarfile` would otherwise keep every header in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            # A negative size would send `tarfile` backwards in a loop, and global pax headers pile up without bound.
            if archive.offset <= reached or len(archive.pax_headers) > limits.MAX_ARCHIVE_MEMBERS // 100:
                raise DamagedArchiveError("it is a tar with invalid headers")
            reached = archive.offset
            if info.issparse():
                yield ArchiveMember(info.name, _open_sparse(stream, info, budget))
            elif not (info.isdir() or info.issym() or info.islnk() or info.isdev()):
                yield ArchiveMember(info.name, slice_of(stream, info.offset_data, info.size, budget))
    except _PARSE_ERRORS as error:
        raise DamagedArchiveError(f"it is a damaged tar: {error}") from None


def _open_sparse(stream: BinaryIO, info: tarfile.TarInfo, budget: ScanBudget) -> BinaryIO | None:
    """Return the content of a sparse member, or None if its parts overlap or are out of order.

    A hole costs nothing unless it is read, so a file of many gigabytes that is mostly holes stays within the budget.
    """
    parts: list[tuple[int, int]] = info.sparse  # type: ignore[assignment]
    extents: list[_Extent] = []
    reached = stored_size = 0
    for start, length in parts:
        if length == 0:
            continue
        if start < reached or length < 0:
            return None
        reached = start + length
        extents.append(_Extent(start, reached, stored_size))
        stored_size += length
    stored = slice_of(stream, info.offset_data, stored_size, budget)
    size = min(max(info.size, 0), 1 << 60)

    def read_at(position: int, wanted: int) -> bytes:
        index = bisect.bisect_right(extents, position, key=lambda extent: extent.end)
        extent = extents[index] if index < len(extents) else _Extent(size, size, 0)
        if position < extent.start:
            hole = min(wanted, extent.start - position)
            budget.charge_bytes(hole)
            return bytes(hole)
        stored.seek(extent.stored_at + position - extent.start)
        return stored.read(min(wanted, extent.end - position))

    return io.BufferedReader(Positioned(read_at, size))
