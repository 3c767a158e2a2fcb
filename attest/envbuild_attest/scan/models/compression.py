"""Compressed streams as seekable files, in bounded memory."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from envbuild_attest.scan.models.sighting import Budget, OverLimit
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<zlib>\x78[\x01\x5e\x9c\xda])"
    rb"|(?P<bz2>BZh[1-9])"
    rb"|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<lzma>\x5d\0)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<zfile>ZF0x[0-9a-fL ]{17} ?(?=\x78))"  # zlib, as joblib wrote it before 0.10
)

_PIECE_BYTES = 16 << 10
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)


class _Damaged(Exception):
    """The compressed data is invalid from here on."""


def inflate(source: BinaryIO, codec: str, budget: Budget, start: int = 0) -> BinaryIO:
    """What `source` unpacks to. It ends at any damage, so that all a loader would have got is still seen."""
    return io.BufferedReader(Positioned(_Inflation(source, start, codec, budget).read_at))


class _Inflation:
    """Going back means starting again, and each time counts against the budget."""

    def __init__(self, source: BinaryIO, start: int, codec: str, budget: Budget) -> None:
        self._source, self._start, self._codec, self._budget = source, start, codec, budget
        self._pieces, self._piece, self._at = self._salvaged(), b"", 0

    def read_at(self, position: int, size: int) -> bytes:
        if position < self._at:
            self._pieces, self._piece, self._at = self._salvaged(), b"", 0
        while position >= self._at + len(self._piece):
            if not (piece := next(self._pieces, b"")):
                return b""
            self._at, self._piece = self._at + len(self._piece), piece
        return self._piece[position - self._at : position - self._at + size]

    def _salvaged(self) -> Iterator[bytes]:
        """An error loses the piece that it falls in, so that piece is read again byte by byte."""
        given = 0
        try:
            for piece in self._unpack(lambda _: _PIECE_BYTES):
                given += len(piece)
                yield piece
        except _Damaged:
            position = 0
            with suppress(_Damaged):
                for piece in self._unpack(lambda done: min(max(given - done, 1), _PIECE_BYTES)):
                    position += len(piece)
                    if position > given:
                        self._budget.unpack(_PIECE_BYTES // 16)
                        yield piece

    def _unpack(self, step: Callable[[int], int]) -> Iterator[bytes]:
        self._source.seek(self._start)
        read, errors = _open(self._source, self._codec)
        done = 0
        while True:
            try:
                piece = read(step(done))
            except errors as error:
                if "memory" in str(error).lower():
                    raise OverLimit(f"it needs a window of over {limits.MAX_WINDOW_BYTES:,} bytes") from None
                raise _Damaged from None
            if not piece:
                return
            self._budget.unpack(len(piece))
            done += len(piece)
            yield piece


def _open(source: BinaryIO, codec: str) -> tuple[Callable[[int], bytes], tuple[type[Exception], ...]]:
    """A function that reads up to so many unpacked bytes, and the errors by which it reports damage."""
    if codec == "gzip":
        return gzip.GzipFile(fileobj=source, mode="rb").read1, _DAMAGE
    if codec == "zstd":
        import zstandard

        decompressor = zstandard.ZstdDecompressor(max_window_size=limits.MAX_WINDOW_BYTES)
        return decompressor.stream_reader(source, read_across_frames=True, closefd=False).read, (zstandard.ZstdError,)
    if codec == "lz4":
        import lz4.frame

        return _Concatenated(source, lz4.frame.LZ4FrameDecompressor).read, (RuntimeError,)
    if codec == "bz2":
        return _Concatenated(source, bz2.BZ2Decompressor).read, (OSError,)
    if codec == "lzma":
        return _Concatenated(source, _Lzma).read, _DAMAGE
    if codec == "xz":
        return _Concatenated(source, lambda: lzma.LZMADecompressor(memlimit=limits.MAX_WINDOW_BYTES)).read, _DAMAGE
    return _Concatenated(source, lambda: _Zlib(-zlib.MAX_WBITS if codec == "deflate" else zlib.MAX_WBITS)).read, _DAMAGE


class _Concatenated:
    """Reads one compressed stream after another, through objects that behave like `bz2.BZ2Decompressor`."""

    def __init__(self, source: BinaryIO, create: Callable[[], Any]) -> None:
        self._source, self._create, self._current = source, create, create()

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._current.eof:
                data, self._current = self._current.unused_data, self._create()
            starved = not data and self._current.needs_input and not (data := self._source.read(_PIECE_BYTES))
            piece: bytes = self._current.decompress(data or b"", size)
            if piece or starved:
                return piece


class _Lzma:
    """Ordinary data often starts like this format, with a huge window. A smaller one reads all that fits in it."""

    def __init__(self) -> None:
        self._lzma = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=2 * limits.MAX_WINDOW_BYTES)
        self._started = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lzma, name)

    def decompress(self, data: bytes, size: int) -> bytes:
        if not self._started and int.from_bytes(data[1:5], "little") > limits.MAX_WINDOW_BYTES:
            data = data[:1] + limits.MAX_WINDOW_BYTES.to_bytes(4, "little") + data[5:]
        self._started = True
        return self._lzma.decompress(data, size)


class _Zlib:
    def __init__(self, window_bits: int) -> None:
        self._zlib = zlib.decompressobj(window_bits)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, size: int) -> bytes:
        piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, size)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail
        return piece
