"""The content of the guest's files, as it was last read. Only a file whose stamp has changed is read again."""

import threading
from collections.abc import Callable, Iterator, Sequence

from envbuild_core.limits import MIB
from envbuild_runtime.workspace.content_store import Span, Version
from envbuild_runtime.workspace.guest_workspace import Entry, Guest
from envbuild_runtime.workspace.live.classification import Survey, least_crowded_first
from envbuild_runtime.workspace.live.resident_script import Helper, read_files

# What one quick round takes, and what one batch of the slow lane takes before it is saved.
_QUICK_FILES, _QUICK_FILE_BYTES, _QUICK_BYTES = 200, 1 * MIB, 4 * MIB
_BATCH_FILES, _BATCH_BYTES = 2000, 64 * MIB


class Files:
    """Any thread may use it."""

    def __init__(self, guest: Guest) -> None:
        self.reader = Helper(guest, "fetch.py")
        self.on_large: Callable[[Span], None] = lambda _: None
        """Called with the content of each large file, before that shows in any survey of the changes."""
        self._guest = guest
        self._read: dict[str, tuple[bytes, Version]] = {}
        """For each file, its stamp just before it was read, and what it held."""
        self._too_large: dict[str, bytes] = {}
        self._slow_lane = threading.Lock()

    def remember(self, entry: Entry, version: Version) -> None:
        self._read[entry.path] = (entry.stamp, version)

    def version(self, path: str) -> Version | None:
        read = self._read.get(path)
        return read[1] if read else None

    def is_stale(self, entry: Entry) -> bool:
        read = self._read.get(entry.path)
        return (read is None or read[0] != entry.stamp) and self._too_large.get(entry.path) != entry.stamp

    def stale(self, survey: Survey) -> list[Entry]:
        """The files that have changed since they were read, and that there may be room for."""
        return [entry for entry in survey.files.values() if self.is_stale(entry)]

    def too_large(self, survey: Survey) -> list[str]:
        found = ((survey.files.get(path), stamp) for path, stamp in list(self._too_large.items()))
        return [entry.path for entry, stamp in found if entry and entry.stamp == stamp]

    def forget_all_but(self, survey: Survey) -> None:
        """Let go of the content of the files that have gone, which frees its space. Ignore rules are kept."""
        for path in list(self._read):
            if path not in survey.files and not path.endswith(".gitignore"):
                self._read.pop(path, None)
        self._too_large = {path: survey.files[path].stamp for path in self.too_large(survey)}

    def fetch_small(self, survey: Survey) -> None:
        """Read as many small files as takes only a moment, the edited ones before the new ones."""
        small = {entry.path: entry for entry in self.stale(survey) if entry.size <= _QUICK_FILE_BYTES}
        order = sorted(least_crowded_first(small), key=lambda path: path not in self._read)
        self.fetch(next(_batches([small[path] for path in order], _QUICK_FILES, _QUICK_BYTES), []), quickly=True)

    def fetch_all(self, latest: Callable[[], Survey], on_progress: Callable[[], object]) -> None:
        """Read every file that is stale now, the smallest first, and call `on_progress` between batches."""
        with self._slow_lane:
            self._too_large = {}  # There may be room for them by now.
            stale = sorted(self.stale(latest()), key=lambda entry: entry.size)
            for number, batch in enumerate(_batches(stale, _BATCH_FILES, _BATCH_BYTES)):
                if number:
                    on_progress()
                now = (latest().files.get(entry.path) for entry in batch)
                self.fetch([entry for entry in now if entry and self.is_stale(entry)], quickly=False)

    def fetch(self, files: Sequence[Entry], *, quickly: bool) -> None:
        """Read those of `files` that the allowance has room for. `quickly` uses the helper that stays running."""
        wanted, room = [], self._guest.allowance
        for entry in files:
            if entry.size <= room:
                wanted.append(entry)
                room -= entry.size
            else:
                self._too_large[entry.path] = entry.stamp
        before = [self._read.get(entry.path) for entry in wanted]
        versions = read_files(self.reader, self._guest, wanted) if quickly else self._guest.fetch(wanted)
        for entry, earlier, version in zip(wanted, before, versions, strict=True):
            if version and version.span.size > _QUICK_BYTES:
                self.on_large(version.span)
            # The other lane may have read a later state meanwhile.
            if version and (quickly or self._read.get(entry.path) in (earlier, None)):
                self.remember(entry, version)


def _batches(files: Sequence[Entry], most_files: int, most_bytes: int) -> Iterator[list[Entry]]:
    """Each batch may hold twice as many files as the last, so that very many files do not cost very many saves."""
    batch: list[Entry] = []
    size = 0
    for entry in files:
        if batch and (len(batch) >= most_files or size + entry.size > most_bytes):
            yield batch
            batch, size, most_files = [], 0, 2 * most_files
        batch.append(entry)
        size += entry.size
    if batch:
        yield batch
