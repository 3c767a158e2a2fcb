"""Presents a compressed stream as a seekable file, in bounded memory.

A loader acts on data as it is decompressed, so a payload can run before the loader meets damage or a wrong checksum.
Damage is therefore not an error here. The file simply ends after the last byte that could be decompressed.
"""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

_PIECE_BYTES = 16 << 10
_KEPT_BYTES = 256 << 10  # Enough to step back over the end of a zip, or over a header that was read ahead.
_DAMAGE_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)


class _DamagedStreamError(Exception):
    """The compressed data is invalid from this point on."""


def decompress(source: BinaryIO, codec: str, budget: ScanBudget, start: int = 0) -> BinaryIO:
    """Return a file that lazily decompresses `source` from the offset `start`.

    `codec` is one that `signatures.py` names, or `deflate` for the headerless data in a zip.
    """
    return io.BufferedReader(_DecompressedView(source, start, codec, budget))


class _DecompressedView(Positioned):
    """Random access to decompressed data, holding only the most recent part of it.

    Reading an earlier position decompresses from the start again, and every pass is charged to the budget.
    """

    def __init__(self, source: BinaryIO, start: int, codec: str, budget: ScanBudget) -> None:
        super().__init__(self._read_decompressed)
        self._source = source
        self._start = start
        self._codec = codec
        self._budget = budget
        self._pieces = self._pieces_up_to_damage()
        self._kept = bytearray()
        self._kept_start = 0
        self._length: int | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to a position and return it. The end is found by going on from where decompression has got to."""
        if whence != io.SEEK_END:
            return super().seek(offset, whence)
        while self._length is None:
            self._advance()
        return super().seek(self._length + offset)

    def _read_decompressed(self, position: int, size: int) -> bytes:
        """Return up to `size` bytes from `position`. The result is empty only at the end of the data."""
        if position < self._kept_start:
            self._pieces, self._kept, self._kept_start = self._pieces_up_to_damage(), bytearray(), 0
        while position >= self._kept_start + len(self._kept):
            if not self._advance():
                return b""
        offset = position - self._kept_start
        return bytes(self._kept[offset : offset + size])

    def _advance(self) -> bool:
        """Decompress one more piece, and return whether there was one."""
        piece = next(self._pieces, b"")
        if not piece:
            self._length = self._kept_start + len(self._kept)
            return False
        dropped = max(len(self._kept) - _KEPT_BYTES, 0)
        del self._kept[:dropped]
        self._kept_start += dropped
        self._kept += piece
        return True

    def _pieces_up_to_damage(self) -> Iterator[bytes]:
        """Yield every byte that can be decompressed.

        A decompressor that meets damage discards the piece that it was working on. To recover the sound part of that
        piece, a second pass goes quickly to where the first one stopped, and continues one byte at a time.
        """
        delivered = 0
        try:
            for piece in self._one_pass(lambda _: _PIECE_BYTES):
                delivered += len(piece)
                yield piece
        except _DamagedStreamError:
            position = 0
            with suppress(_DamagedStreamError):
                for piece in self._one_pass(lambda done: min(max(delivered - done, 1), _PIECE_BYTES)):
                    position += len(piece)
                    if position > delivered:
                        self._budget.charge_bytes(_PIECE_BYTES // 16)  # Single bytes are slow, so they cost more.
                        yield piece

    def _one_pass(self, piece_size: Callable[[int], int]) -> Iterator[bytes]:
        """Decompress from the start. `piece_size` maps the number of bytes done to the size of the next piece."""
        self._source.seek(self._start)
        read, damage_errors = _open_codec(self._source, self._codec)
        done = 0
        while True:
            try:
                piece = read(piece_size(done))
            except damage_errors as error:
                # xz and zstd raise the same type for damage and for a window (history buffer) over our memory limit.
                if "memory" in str(error).lower():
                    raise OverLimitError(f"it needs a window of over {limits.MAX_WINDOW_BYTES:,} bytes") from None
                raise _DamagedStreamError from None
            if not piece:
                return
            self._budget.charge_bytes(len(piece))
            done += len(piece)
            yield piece


def _open_codec(source: BinaryIO, codec: str) -> tuple[Callable[[int], bytes], tuple[type[Exception], ...]]:
    """Return a function that reads up to a number of decompressed bytes, and the errors that it raises for damage."""
    if codec == "gzip":
        return gzip.GzipFile(fileobj=source, mode="rb").read1, _DAMAGE_ERRORS
    if codec == "zstd":
        import zstandard

        decompressor = zstandard.ZstdDecompressor(max_window_size=limits.MAX_WINDOW_BYTES)
        return decompressor.stream_reader(source, read_across_frames=True, closefd=False).read, (zstandard.ZstdError,)
    if codec == "lz4":
        import lz4.frame

        return _MultiStreamReader(source, lz4.frame.LZ4FrameDecompressor).read, (RuntimeError,)
    if codec == "bz2":
        return _MultiStreamReader(source, bz2.BZ2Decompressor).read, (OSError,)
    if codec == "lzma":
        return _MultiStreamReader(source, _LzmaAloneDecompressor).read, _DAMAGE_ERRORS
    if codec == "xz":
        reader = _MultiStreamReader(source, lambda: lzma.LZMADecompressor(memlimit=limits.MAX_WINDOW_BYTES))
        return reader.read, _DAMAGE_ERRORS
    window_bits = -zlib.MAX_WBITS if codec == "deflate" else zlib.MAX_WBITS  # A negative number means no header.
    return _MultiStreamReader(source, lambda: _ZlibDecompressor(window_bits)).read, _DAMAGE_ERRORS


class _MultiStreamReader:
    """Reads concatenated compressed streams as one, as the usual tools do.

    `create` makes the decompressor for each stream, which must have the interface of `bz2.BZ2Decompressor`.
    """

    def __init__(self, source: BinaryIO, create: Callable[[], Any]) -> None:
        self._source = source
        self._create = create
        self._decompressor = create()

    def read(self, size: int) -> bytes:
        """Return up to `size` decompressed bytes. The result is empty only at the end of the source."""
        while True:
            data, source_ended = b"", False
            if self._decompressor.eof:
                data = self._decompressor.unused_data or b""  # lz4 gives None.
                self._decompressor = self._create()
            if not data and self._decompressor.needs_input:
                data = self._source.read(_PIECE_BYTES)
                source_ended = not data
            piece: bytes = self._decompressor.decompress(data, size)
            if piece or source_ended:
                return piece


class _LzmaAloneDecompressor:
    """A decompressor for the legacy `.lzma` format that caps the window size in the header.

    This format's signature is so weak that ordinary data often matches it and seems to ask for a huge window. Treating
    that as over the limit would rate harmless files `incomplete`. A smaller window still decodes all that fits in it.

    Python lets an xz stream follow one in this format, so that is read too.
    """

    def __init__(self) -> None:
        self._lzma = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=2 * limits.MAX_WINDOW_BYTES)
        self._started = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lzma, name)

    def decompress(self, data: bytes, size: int) -> bytes:
        """Decompress up to `size` bytes. Bytes 1 to 4 of the first input are the window size."""
        if not self._started and data.startswith(b"\xfd"):
            self._lzma = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=limits.MAX_WINDOW_BYTES)
        elif not self._started and int.from_bytes(data[1:5], "little") > limits.MAX_WINDOW_BYTES:
            data = data[:1] + limits.MAX_WINDOW_BYTES.to_bytes(4, "little") + data[5:]
        self._started = True
        return self._lzma.decompress(data, size)


class _ZlibDecompressor:
    """Gives `zlib.decompressobj` the interface of `bz2.BZ2Decompressor`."""

    def __init__(self, window_bits: int) -> None:
        self._zlib = zlib.decompressobj(window_bits)
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, size: int) -> bytes:
        """Decompress up to `size` bytes, and keep the rest of the input for the next call."""
        piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, size)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail
        return piece
