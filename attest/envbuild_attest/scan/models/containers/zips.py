"""Lists the members of a zip archive.

Each member has a local header in front of its data, and the central directory at the end of the file lists them all.
Most readers, Python's among them, go by that directory alone. So any file that ends in one is a zip, whatever it starts
with. Other readers start at the first local header, and that is also the only way to read a zip that was cut short.

`zipfile` only lists the members. Their data is read here, without its checks of names and checksums, because torch's
own reader skips those too.
"""

import io
import re
import struct
import zipfile
from collections.abc import Container, Iterator
from typing import BinaryIO, NamedTuple

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.containers.compression import decompress
from envbuild_attest.scan.models.containers.members import (
    HEAD_BYTES,
    ArchiveMember,
    CappedReader,
    DamagedArchiveError,
    find_all,
    slice_of,
)
from envbuild_attest.scan.streams import Positioned

_LOCAL_SIGNATURE, _DIRECTORY_SIGNATURE, _END_SIGNATURE = b"PK\x03\x04", b"PK\x01\x02", b"PK\x05\x06"
_START = re.compile(rb"(?:#!.*\n)?(PK\x03\x04)")  # A Python zipapp has a `#!` line in front of the zip.
_LOCAL_HEADER = struct.Struct("<4s2xHH8xL4xHH")
_TAIL_BYTES = 22 + (1 << 16)  # The record that ends a zip, and the longest comment that can follow it.
_IN_MEMORY_BYTES = 4 << 20
_CODECS = {
    zipfile.ZIP_STORED: None,
    zipfile.ZIP_DEFLATED: "deflate",
    zipfile.ZIP_BZIP2: "bz2",
    93: "zstd",
    95: "xz",
}
_LZMA_HEADER_BYTES = 9
_ENCRYPTED, _SIZE_FOLLOWS_DATA = 0x1, 0x8
_PARSE_ERRORS = (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, struct.error)


class _LocalHeader(NamedTuple):
    """The fields of `_LOCAL_HEADER`. The member's name, an extra field and its data follow them."""

    signature: bytes
    flags: int
    method: int
    stored_size: int
    name_size: int
    extra_size: int

    @property
    def size(self) -> int:
        return _LOCAL_HEADER.size + self.name_size + self.extra_size


def starts_as_zip(head: bytes) -> bool:
    """Return whether a stream that starts with `head` announces itself as a zip archive."""
    return _START.match(head) is not None


def ends_as_zip(head: bytes, stream: BinaryIO) -> bool:
    """Return whether Python would open a stream as a zip archive with members, whatever its first bytes are."""
    tail = head
    if len(head) == HEAD_BYTES:
        stream.seek(max(stream.seek(0, io.SEEK_END) - _TAIL_BYTES, 0))
        tail = stream.read(_TAIL_BYTES)
    if _END_SIGNATURE not in tail:
        return False
    try:
        return bool(_read_directory(stream))
    except DamagedArchiveError:
        return False  # Programs that handle zip files hold the signature as a constant.


def zip_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of a zip archive in the order in which they are stored.

    If it starts as a zip and is damaged, go on to every other member that has a local header, and then raise
    `DamagedArchiveError`. A file that only ends as a zip is not held to the format in that way.
    """
    # Seeking back in a compressed stream means decompressing it again, so a small zip is read into memory first.
    stream.seek(0)
    start = stream.read(_IN_MEMORY_BYTES)
    first = _START.match(start, 0, HEAD_BYTES)
    if len(start) < _IN_MEMORY_BYTES:
        stream = io.BytesIO(start)
    end = stream.seek(0, io.SEEK_END)

    damage = ""
    try:
        infos = sorted(_read_directory(stream), key=lambda info: info.header_offset)
    except DamagedArchiveError as error:
        infos, damage = [], str(error)
    if first and not damage and not (infos and infos[0].header_offset == first.start(1)):
        damage = "it is a zip whose directory leaves out its first member, so readers may differ on it"

    listed = set()
    for info in infos:
        budget.charge_member()
        intact = False
        if header := _read_local_header(stream, info.header_offset, end):
            data_start = info.header_offset + header.size
            intact = header.signature == _LOCAL_SIGNATURE and data_start + info.compress_size <= end
            stored = slice_of(stream, data_start, min(info.compress_size, end - data_start), budget)
            yield ArchiveMember(info.filename, _unpack(stored, info.flag_bits, info.compress_type, budget))
        if intact:
            listed.add(info.header_offset)
        else:
            damage = damage or f"its member {info.filename[:100]!r} cannot be read"
    if first and damage:
        yield from _unlisted_members(stream, end, listed, budget)
        raise DamagedArchiveError(damage)


def _read_directory(stream: BinaryIO) -> list[zipfile.ZipInfo]:
    capped = CappedReader(stream, extra=2 * _TAIL_BYTES)
    try:
        return zipfile.ZipFile(capped).infolist()
    except _PARSE_ERRORS as error:
        raise DamagedArchiveError(f"it is a damaged zip: {error}") from None
    except OverLimitError:
        if capped.used > 2 * _TAIL_BYTES and capped.last_start != _DIRECTORY_SIGNATURE:
            raise DamagedArchiveError("it is a damaged zip: its directory is missing") from None
        raise


def _read_local_header(stream: BinaryIO, offset: int, end: int) -> _LocalHeader | None:
    """Return the header at `offset` in a zip that is `end` bytes long, or None if it lies outside the zip."""
    if not 0 <= offset <= end - _LOCAL_HEADER.size:
        return None
    stream.seek(offset)
    data = stream.read(_LOCAL_HEADER.size)
    return _LocalHeader(*_LOCAL_HEADER.unpack(data)) if len(data) == _LOCAL_HEADER.size else None


def _unlisted_members(
    stream: BinaryIO, end: int, listed: Container[int], budget: ScanBudget
) -> Iterator[ArchiveMember]:
    """Search a damaged zip for local headers, and yield the members whose offsets are not in `listed`."""
    offsets = []
    for offset in find_all(stream, re.compile(_LOCAL_SIGNATURE)):
        budget.charge_member()
        offsets.append(offset)
    for offset, following in zip(offsets, [*offsets[1:], end], strict=False):
        if offset in listed or not (header := _read_local_header(stream, offset, end)):
            continue
        name = stream.read(header.name_size).decode(errors="replace")
        data_start, size = offset + header.size, header.stored_size
        if header.flags & _SIZE_FOLLOWS_DATA or not size:
            # Compressed data marks its own end. Stored data does not, so it is taken to end at the next header.
            size = (following if header.method == zipfile.ZIP_STORED else end) - data_start
        stored = slice_of(stream, data_start, min(size, end - data_start), budget)
        yield ArchiveMember(name, _unpack(stored, header.flags, header.method, budget))


def _unpack(stored: BinaryIO, flags: int, method: int, budget: ScanBudget) -> BinaryIO | None:
    """Return the content of a member, or None if it is encrypted or compressed in an unknown way."""
    if flags & _ENCRYPTED:
        return None
    if method == zipfile.ZIP_LZMA:
        return decompress(_as_lzma_file(stored), "lzma", budget)
    if method not in _CODECS:
        return None
    codec = _CODECS[method]
    return decompress(stored, codec, budget) if codec else stored


def _as_lzma_file(stored: BinaryIO) -> BinaryIO:
    """Present a zip member's LZMA data in the `.lzma` format, which the `lzma` module can read.

    In a zip, the five bytes of LZMA properties come after four bytes of version and length. In a `.lzma` file they come
    first, and are followed by the uncompressed size in eight bytes. All ones means that the size is unknown.
    """
    header = stored.read(_LZMA_HEADER_BYTES)[4:] + b"\xff" * 8

    def read_at(position: int, size: int) -> bytes:
        if position < len(header):
            return header[position : position + size]
        stored.seek(position - len(header) + _LZMA_HEADER_BYTES)
        return stored.read(size)

    return io.BufferedReader(Positioned(read_at))
