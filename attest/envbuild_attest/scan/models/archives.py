"""Presents the members of zip and tar archives as seekable files, without extracting them.

`zipfile` and `tarfile` only list the members. Their data is read here, directly from the archive's stream, so that
every byte is charged to the budget and a member is never refused for a defect that a model's loader would overlook.
"""

import io
import re
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, BinaryIO, NamedTuple

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.compression import decompress
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

HEAD_BYTES = 4096
"""How much of the start of a stream is read to recognise its format."""

_ZIP = re.compile(rb"(?:#!.*\n)?(PK\x03\x04)")  # A Python zipapp has a `#!` line in front of the zip.
_TAR_CHECKSUM = re.compile(rb" *[0-7]+[\0 ]")
# The header in front of each zip member: a signature, and at its end the lengths of the name and the extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_CODECS = {zipfile.ZIP_STORED: None, zipfile.ZIP_DEFLATED: "deflate", zipfile.ZIP_BZIP2: "bz2", 93: "zstd"}
_ZIP_LZMA_HEADER_BYTES = 9
_ENCRYPTED = 0x1
_PARSE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError, OverflowError, RecursionError)


class DamagedArchiveError(Exception):
    """An archive's list of members cannot be read or trusted.

    The message is stored in inventories as the reason, so do not reword one.
    """


class ArchiveMember(NamedTuple):
    """A file in an archive."""

    name: str
    stream: BinaryIO | None
    """Its content, or None if it is encrypted, damaged, sparse or compressed in an unknown way."""


def is_zip(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is a zip archive."""
    return _ZIP.match(head) is not None


def is_tar(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is a tar archive.

    Old tar formats have no signature, so the test is that the first header has a valid checksum.
    """
    if not _TAR_CHECKSUM.match(head, 148, 156):
        return False
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError):
        return False
    return True


def zip_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of a zip archive, in the order in which they are stored.

    Members are read without `zipfile`'s checks of names and checksums, because torch's own reader skips those too.
    `DamagedArchiveError` can be raised even after the last member.
    """
    try:
        infos = zipfile.ZipFile(_CappedReader(stream)).infolist()
    except (*_PARSE_ERRORS, struct.error) as error:
        raise DamagedArchiveError(f"it is a damaged zip: {error}") from None
    end = stream.seek(0, io.SEEK_END)
    infos.sort(key=lambda info: info.header_offset)
    for info in infos:
        budget.charge_member()
        yield ArchiveMember(info.filename, _open_zip_member(stream, end, info, budget))
    # Some readers go by the central directory at the end, as this one does, and others start at the first header.
    stream.seek(0)
    first = _ZIP.match(stream.read(HEAD_BYTES))
    if not (infos and first and infos[0].header_offset == first.start(1)):
        raise DamagedArchiveError(
            "it is a zip whose directory leaves out its first member, so readers may differ on it"
        )


def tar_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of a tar archive that have content, or raise `DamagedArchiveError` at a bad header."""
    stream.seek(0)
    try:
        archive = tarfile.TarFile(fileobj=_CappedReader(stream), encoding="utf-8")
        reached = 0
        while info := archive.next():
            budget.charge_member()
            # `tarfile` would otherwise keep every header in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            # A negative size would send `tarfile` backwards in a loop, and global pax headers pile up without bound.
            if archive.offset <= reached or len(archive.pax_headers) > limits.MAX_ARCHIVE_MEMBERS // 100:
                raise DamagedArchiveError("it is a tar with invalid headers")
            reached = archive.offset
            if info.issparse():
                yield ArchiveMember(info.name, None)
            elif not (info.isdir() or info.issym() or info.islnk() or info.isdev()):
                yield ArchiveMember(info.name, _slice(stream, info.offset_data, info.size, budget))
    except (*_PARSE_ERRORS, IndexError) as error:
        raise DamagedArchiveError(f"it is a damaged tar: {error}") from None


def _open_zip_member(stream: BinaryIO, end: int, info: zipfile.ZipInfo, budget: ScanBudget) -> BinaryIO | None:
    """Return the content of a member of a zip that is `end` bytes long, or None if it cannot be read."""
    if info.flag_bits & _ENCRYPTED or not 0 <= info.header_offset <= end - _LOCAL_HEADER.size:
        return None
    stream.seek(info.header_offset)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    start = info.header_offset + _LOCAL_HEADER.size + name_size + extra_size
    if signature != b"PK\x03\x04" or start + info.compress_size > end:
        return None
    stored = _slice(stream, start, info.compress_size, budget)
    if info.compress_type == zipfile.ZIP_LZMA:
        return decompress(_as_lzma_file(stored), "lzma", budget)
    if info.compress_type not in _ZIP_CODECS:
        return None
    codec = _ZIP_CODECS[info.compress_type]
    return decompress(stored, codec, budget) if codec else stored


def _as_lzma_file(stored: BinaryIO) -> BinaryIO:
    """Present a zip member's LZMA data in the `.lzma` format, which the `lzma` module can read.

    In a zip, the five bytes of LZMA properties come after four bytes of version and length. In a `.lzma` file they come
    first, and are followed by the uncompressed size in eight bytes. All ones means that the size is unknown.
    """
    header = stored.read(_ZIP_LZMA_HEADER_BYTES)[4:] + b"\xff" * 8

    def read_at(position: int, size: int) -> bytes:
        if position < len(header):
            return header[position : position + size]
        stored.seek(position - len(header) + _ZIP_LZMA_HEADER_BYTES)
        return stored.read(size)

    return io.BufferedReader(Positioned(read_at))


def _slice(stream: BinaryIO, start: int, size: int, budget: ScanBudget) -> BinaryIO:
    """Return `size` bytes of a stream, from `start`, as a file whose reads are charged to the budget."""

    def read_at(position: int, wanted: int) -> bytes:
        stream.seek(start + position)
        data = stream.read(wanted)
        budget.charge_bytes(len(data))
        return data

    return io.BufferedReader(Positioned(read_at, size))


class _CappedReader(io.BufferedIOBase, IO[bytes]):
    """A stream that refuses any single read that would return more than the limit on an archive's index.

    `zipfile` and `tarfile` read an index or an extended header into memory at whatever size the archive claims.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int | None = -1, /) -> bytes:
        limit = limits.MAX_ARCHIVE_INDEX_BYTES
        data = self._stream.read(size if size is not None and 0 <= size <= limit else limit + 1)
        if len(data) > limit:
            raise OverLimitError(f"its index is over the limit of {limit:,} bytes")
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
