"""Writes the automatic saves of one running sandbox. Each replaces the one before it, and none is ever edited.

A save is prepared in a scratch folder and renamed into place. Only then is the previous one removed, so a crash always
leaves a whole save. The saves share one append-only content file through hard links, so each writes only what is new.

Each save has its own id, so that `envbuild apply ID` writes exactly what was reviewed under that id. All the ids of one
sandbox start with the same digits, so that prefix always names its latest save.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from envbuild_core.files import Lease
from envbuild_core.home import Home
from envbuild_core.limits import MIB
from envbuild_runtime.workspace.changes import storage
from envbuild_runtime.workspace.changes.storage import ApplyProgress
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import ChangesOrigin, ContentSpan, WorkspaceDiff

_MAX_WASTED_BYTES = 64 * MIB


class _SharedContentFile:
    """The content file that successive saves link to. Spans are copied into it from the sandbox's store, `source`."""

    def __init__(self, path: Path, source: ContentStore) -> None:
        self.path = path
        self.content = ContentStore(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        self._source = source
        self._copies: dict[tuple[int, int], ContentSpan] = {}

    def copy(self, span: ContentSpan) -> ContentSpan:
        """Copy `span` from the source unless that has been done, and return its span in this file."""
        key = (span.offset, span.size)  # The span itself must not be kept alive here, or its space would not be freed.
        if key not in self._copies:
            self._copies[key] = self.content.add(self._source.pieces(span), span.size)
        return self._copies[key]


class SaveWriter:
    """Writes and removes one sandbox's automatic saves. Hold the workspace's lock for every method but `prepare`."""

    def __init__(self, home: Home, source: ContentStore) -> None:
        self._home, self._source = home, source
        self._prefix, self._number = os.urandom(storage.ID_PREFIX_DIGITS // 2).hex(), 0
        self._stack = ExitStack()
        self._scratch: Path | None = None
        self._shared: _SharedContentFile | None = None
        self._latest: Path | None = None
        self._lease: Lease | None = None

    def next_id(self) -> str:
        """Return the id for the next save: the sandbox's random prefix, followed by a counter."""
        self._number += 1
        return f"{self._prefix}{self._number % 0x10000:04x}"

    def prepare(self, span: ContentSpan) -> None:
        """Copy a large span ahead of the save that will need it, so that the copying delays no other save."""
        if shared := self._shared:
            shared.copy(span)
            shared.content.sync()

    def save(self, origin: ChangesOrigin, diff: WorkspaceDiff) -> None:
        """Write a new save in the state `running`, and then remove the previous one."""
        shared = self._content_for(diff)
        target = storage.saves_folder(self._home) / origin.id
        with self._home.scratch() as folder, ExitStack() as on_failure:
            storage.write_record(folder, origin, diff.map_spans(shared.copy))
            storage.write_progress(folder, ApplyProgress())
            shared.content.sync()
            os.link(shared.path, folder / storage.CONTENT)
            (folder / storage.LIVE).write_text(self._latest.name if self._latest else "")
            lease = Lease(folder / storage.LIVE)
            on_failure.callback(lease.close)
            target.parent.mkdir(exist_ok=True)
            folder.rename(target)
            on_failure.pop_all()
        try:
            self.remove()
        finally:
            self._latest, self._lease = target, lease

    def remove(self) -> None:
        """Remove the latest save, if there is one."""
        if self._latest:
            with self._home.scratch() as trash, suppress(FileNotFoundError):
                self._latest.rename(trash / "save")
        self.release(complete=False)

    def release(self, *, complete: bool) -> None:
        """Give up the latest save, leaving it on disk in the state `complete` or else `interrupted`."""
        if self._latest and complete:
            (self._latest / storage.LIVE).unlink(missing_ok=True)
        self.release_lease()
        self._latest = None

    def release_lease(self) -> None:
        """Release the lease on the latest save. If the save still has its `live` file, it is now `interrupted`."""
        if self._lease:
            self._lease.close()
        self._lease = None

    def close(self) -> None:
        """Release the latest save and remove the scratch folder. The save keeps its own link to the content."""
        self.release(complete=False)
        self._shared = None
        self._stack.close()

    def _content_for(self, diff: WorkspaceDiff) -> _SharedContentFile:
        """Return the shared content file, starting a new one when most of the old one is no longer needed.

        A process that is reading an earlier save has the old file open, and is not affected.
        """
        needed = sum(span.size for span in diff.spans())
        if self._shared is None or self._shared.content.size > 2 * needed + _MAX_WASTED_BYTES:
            self._scratch = self._scratch or self._stack.enter_context(self._home.scratch())
            old, self._shared = self._shared, _SharedContentFile(self._scratch / os.urandom(6).hex(), self._source)
            if old:
                old.path.unlink()
        return self._shared
