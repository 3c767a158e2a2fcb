"""Makes a seekable file out of a function that reads at a given position, as `os.pread` does."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Positioned(io.RawIOBase):
    """A read-only raw file whose bytes come from `read_at(position, count)`.

    `read_at` returns up to `count` bytes, and no bytes only at the end. Wrap this file in `io.BufferedReader` to get
    complete reads. If `size` is None, the first seek from the end finds the size by reading everything.
    """

    def __init__(self, read_at: Callable[[int, int], bytes], size: int | None = None) -> None:
        self._read_at = read_at
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        """Return True, because the file can be read."""
        return True

    def seekable(self) -> bool:
        """Return True, because the file supports random access."""
        return True

    def tell(self) -> int:
        """Return the position of the next read."""
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Read into `buffer` with at most one call of `read_at`, and return the number of bytes read."""
        view = memoryview(buffer)
        wanted = len(view) if self._size is None else min(len(view), self._size - self._position)
        data = self._read_at(self._position, wanted) if wanted > 0 else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to a position and return it. It may lie past the end, and a negative one becomes 0."""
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
