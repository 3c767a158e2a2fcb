"""Writes the tar stream that carries a workspace into the guest.

The standard `tarfile` takes ten times as long for each header, which is noticeable with many small files.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

RECORD_BYTES = 512 * 512  # This must match the blocking factor in scripts/unpack.sh.

_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")


class TarWriter:
    """Writes entries to a stream in GNU tar's format. Times are in seconds since the epoch."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._pending = bytearray()
        self._written = 0

    def add_folder(self, path: bytes, mode: int, modified: int) -> None:
        """Write a folder's entry. Its owner always gets full access, so that tar can fill it."""
        self._header(path, b"5", mode | 0o700, 0, modified)

    def add_link(self, path: bytes, target: bytes, modified: int) -> None:
        """Write a symbolic link's entry."""
        self._header(path, b"2", 0o777, 0, modified, target)

    def add_file(self, path: bytes, mode: int, size: int, modified: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Write a file whose `pieces` add up to `size` bytes, and yield each piece so that the caller can keep a copy.

        This is a generator, so it writes nothing unless it is consumed.
        """
        self._header(path, b"0", mode, size, modified)
        for piece in pieces:
            self._write(piece)
            yield piece
        self._write(bytes(-size % 512))

    def finish(self) -> None:
        """Write the end-of-archive marker, padded to a whole record."""
        self._pending += bytes(1024 + -(self._written + 1024) % RECORD_BYTES)
        self._stream.write(bytes(self._pending))

    def _header(self, path: bytes, kind: bytes, mode: int, size: int, modified: int, target: bytes = b"") -> None:
        """Write an entry's header. A path or target over 100 bytes goes before it, in an entry of its own."""
        for long_kind, name in ((b"L", path), (b"K", target)):
            if len(name) > 100:
                self._header(b"././@LongLink", long_kind, 0, len(name) + 1, 0)
                self._write(name + bytes(512 - len(name) % 512))
        numbers = (b"%07o" % mode, b"0", b"0", _number(size), _number(max(modified, 0)))
        header = _HEADER.pack(path, *numbers, b" " * 8, kind, target, b"ustar  ")
        checksum = sum(header[:265])  # The rest of the header is zeros.
        self._write(b"%s%06o\0 %s" % (header[:148], checksum, header[156:]))

    def _write(self, data: bytes) -> None:
        self._written += len(data)
        self._pending += data
        if len(self._pending) >= RECORD_BYTES:
            self._stream.write(bytes(self._pending))
            self._pending.clear()


def _number(value: int) -> bytes:
    """Encode a 12-byte numeric field in octal, or in GNU's base-256 form if it is too large for that."""
    return b"%011o" % value if value < 8**11 else b"\x80" + value.to_bytes(11)
