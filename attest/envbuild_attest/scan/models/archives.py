"""The members of zip and tar archives, as seekable files."""

import io
import re
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, BinaryIO, NamedTuple

from envbuild_attest.scan.models.compression import inflate
from envbuild_attest.scan.models.sighting import Budget, OverLimit
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

HEAD_BYTES = 4096

_ZIP = re.compile(rb"(?:#!.*\n)?(PK\x03\x04)")  # a zipapp starts with a line for the shell
_TAR_CHECKSUM = re.compile(rb" *[0-7]+[\0 ]")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_CODECS = {zipfile.ZIP_STORED: None, zipfile.ZIP_DEFLATED: "deflate", zipfile.ZIP_BZIP2: "bz2", 93: "zstd"}
_ENCRYPTED = 0x1
_PARSE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError, OverflowError, RecursionError)


class Unreadable(Exception):
    """An archive is damaged."""


class Member(NamedTuple):
    name: str
    stream: BinaryIO | None
    """None if it is encrypted, damaged or compressed in an unknown way."""


def is_zip(head: bytes) -> bool:
    return _ZIP.match(head) is not None


def is_tar(head: bytes) -> bool:
    """Old archives have no signature, but every header has a checksum."""
    if not _TAR_CHECKSUM.match(head, 148, 156):
        return False
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError):
        return False
    return True


def zip_members(stream: BinaryIO, budget: Budget) -> Iterator[Member]:
    """Members are read without `zipfile`'s checks of names and checksums, which torch's own reader skips too."""
    try:
        infos = zipfile.ZipFile(_Guarded(stream)).infolist()
    except (*_PARSE_ERRORS, struct.error) as error:
        raise Unreadable(f"it is a damaged zip: {error}") from None
    end = stream.seek(0, io.SEEK_END)
    infos.sort(key=lambda info: info.header_offset)
    for info in infos:
        budget.member()
        yield Member(info.filename, _zip_member(stream, end, info, budget))
    stream.seek(0)
    first = _ZIP.match(stream.read(HEAD_BYTES))
    if not (infos and first and infos[0].header_offset == first.start(1)):
        raise Unreadable("it is a zip whose directory leaves out its first member, so readers may differ on it")


def tar_members(stream: BinaryIO, budget: Budget) -> Iterator[Member]:
    stream.seek(0)
    try:
        archive = tarfile.TarFile(fileobj=_Guarded(stream), encoding="utf-8")
        reached = 0
        while info := archive.next():
            budget.member()
            archive.members.clear()  # type: ignore[attr-defined]
            if archive.offset <= reached or len(archive.pax_headers) > limits.MAX_ARCHIVE_MEMBERS // 100:
                raise Unreadable("it is a tar with invalid headers")
            reached = archive.offset
            if info.issparse():
                yield Member(info.name, None)
            elif not (info.isdir() or info.issym() or info.islnk() or info.isdev()):
                yield Member(info.name, _part(stream, info.offset_data, info.size, budget))
    except (*_PARSE_ERRORS, IndexError) as error:
        raise Unreadable(f"it is a damaged tar: {error}") from None


def _zip_member(stream: BinaryIO, end: int, info: zipfile.ZipInfo, budget: Budget) -> BinaryIO | None:
    if info.flag_bits & _ENCRYPTED or not 0 <= info.header_offset <= end - _LOCAL_HEADER.size:
        return None
    stream.seek(info.header_offset)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    start = info.header_offset + _LOCAL_HEADER.size + name_size + extra_size
    if signature != b"PK\x03\x04" or start + info.compress_size > end:
        return None
    packed = _part(stream, start, info.compress_size, budget)
    if info.compress_type == zipfile.ZIP_LZMA:
        return inflate(_as_lzma(packed), "lzma", budget)
    if info.compress_type not in _ZIP_CODECS:
        return None
    codec = _ZIP_CODECS[info.compress_type]
    return inflate(packed, codec, budget) if codec else packed


def _as_lzma(packed: BinaryIO) -> BinaryIO:
    """zip gives an LZMA stream a version where the `.lzma` format has a size."""
    header = packed.read(9)[4:] + b"\xff" * 8

    def read_at(position: int, size: int) -> bytes:
        if position < len(header):
            return header[position : position + size]
        packed.seek(position - len(header) + 9)
        return packed.read(size)

    return io.BufferedReader(Positioned(read_at))


def _part(stream: BinaryIO, start: int, size: int, budget: Budget) -> BinaryIO:
    def read_at(position: int, wanted: int) -> bytes:
        stream.seek(start + position)
        data = stream.read(wanted)
        budget.unpack(len(data))
        return data

    return io.BufferedReader(Positioned(read_at, size))


class _Guarded(io.BufferedIOBase, IO[bytes]):
    """Keeps `zipfile` and `tarfile` from reading an index or a header of any size that the archive names."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int | None = -1, /) -> bytes:
        limit = limits.MAX_ARCHIVE_INDEX_BYTES
        data = self._stream.read(size if size is not None and 0 <= size <= limit else limit + 1)
        if len(data) > limit:
            raise OverLimit(f"its index is over the limit of {limit:,} bytes")
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()
