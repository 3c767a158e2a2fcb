"""Reporting how far a batch of parallel downloads has got."""

import threading
import time

from envbuild_core import progress
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count

_SECONDS_BETWEEN_REPORTS = 0.1


class DownloadMeter:
    """Counts the files and bytes that are done, for any number of threads.

    `files` and `size` are the totals to reach, or 0 where they are not known.
    """

    def __init__(self, files: int = 0, size: int = 0) -> None:
        self._files, self._size = files, size
        self._files_done = self._bytes_done = 0
        self._next_report = 0.0
        self._lock = threading.Lock()

    def add(self, *, files: int = 0, size: int = 0) -> None:
        """Count finished files and received bytes. A negative `size` takes back the bytes of a failed download."""
        with self._lock:
            self._files_done += files
            self._bytes_done += size
            if files or time.monotonic() >= self._next_report:
                self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                progress.detail(self._describe())

    def _describe(self) -> str:
        parts = []
        if self._files:
            parts.append(f"{self._files_done:,} of {count(self._files, 'file')}")
        if self._size:
            parts.append(f"{format_size(self._bytes_done)} of {format_size(self._size)}")
        elif self._bytes_done:
            parts.append(f"{format_size(self._bytes_done)} downloaded")
        return ", ".join(parts)
