"""Makes a seekable file out of a function that reads at a position."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Positioned(io.RawIOBase):
    """`read_at(position, size)` gives up to `size` bytes, and none only at the end. `size` may be unknown."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int | None = None) -> None:
        self._read_at = read_at
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        wanted = len(view) if self._size is None else min(len(view), self._size - self._position)
        data = self._read_at(self._position, wanted) if wanted > 0 else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += self._measure()
        self._position = max(offset, 0)
        return self._position

    def _measure(self) -> int:
        if self._size is None:
            size = 0
            while data := self._read_at(size, 1 << 20):
                size += len(data)
            self._size = size
        return self._size
