"""Writes a stream for GNU tar. `tarfile` takes ten times as long for each header, which small files would show."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

RECORD_BYTES = 512 * 512  # as scripts/unpack.sh tells tar

_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")


class Archive:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._pending = bytearray()
        self._written = 0

    def folder(self, path: bytes, mode: int, modified: int) -> None:
        self._header(path, b"5", mode | 0o700, 0, modified)

    def link(self, path: bytes, target: bytes, modified: int) -> None:
        self._header(path, b"2", 0o777, 0, modified, target)

    def file(self, path: bytes, mode: int, size: int, modified: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Passes on each piece as it is written. They must add up to `size`."""
        self._header(path, b"0", mode, size, modified)
        for piece in pieces:
            self._write(piece)
            yield piece
        self._write(bytes(-size % 512))

    def finish(self) -> None:
        self._pending += bytes(1024 + -(self._written + 1024) % RECORD_BYTES)
        self._stream.write(bytes(self._pending))

    def _header(self, path: bytes, kind: bytes, mode: int, size: int, modified: int, target: bytes = b"") -> None:
        for long_kind, name in ((b"L", path), (b"K", target)):
            if len(name) > 100:
                self._header(b"././@LongLink", long_kind, 0, len(name) + 1, 0)
                self._write(name + bytes(512 - len(name) % 512))
        numbers = (b"%07o" % mode, b"0", b"0", _number(size), _number(max(modified, 0)))
        header = _HEADER.pack(path, *numbers, b" " * 8, kind, target, b"ustar  ")
        self._write(b"%s%06o\0 %s" % (header[:148], sum(header[:265]), header[156:]))

    def _write(self, data: bytes) -> None:
        self._written += len(data)
        self._pending += data
        if len(self._pending) >= RECORD_BYTES:
            self._stream.write(bytes(self._pending))
            self._pending.clear()


def _number(value: int) -> bytes:
    return b"%011o" % value if value < 8**11 else b"\x80" + value.to_bytes(11)
