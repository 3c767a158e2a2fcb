"""The saves of one running sandbox. Each replaces the one before it, and none is ever changed.

A save is prepared in a scratch folder and renamed into place, and only then is the one before it removed, so a crash
leaves a whole one. The saves share one append-only content file through hard links, so each writes only what is new.

Each save has an id of its own, so that `envbuild apply ID` writes exactly what was reviewed under that id. The ids of
a series start alike, so that their first characters always name the latest.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from envbuild_core.files import Lease
from envbuild_core.home import Home
from envbuild_core.limits import MIB
from envbuild_runtime.workspace.changes import storage as record
from envbuild_runtime.workspace.changes.storage import Delta, Origin, Progress
from envbuild_runtime.workspace.content_store import Content, Span

_TOLERATED_WASTE_BYTES = 64 * MIB


class _SharedContent:
    """One content file, and where in it each span of the sandbox's own content has been copied."""

    def __init__(self, path: Path, source: Content) -> None:
        self.path = path
        self.content = Content(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        self._source = source
        self._copies: dict[tuple[int, int], Span] = {}

    def copy(self, span: Span) -> Span:
        key = (span.offset, span.size)  # The span itself must not be kept alive here, or its space would not be freed.
        if key not in self._copies:
            self._copies[key] = self.content.add(self._source.pieces(span), span.size)
        return self._copies[key]


class Series:
    """The caller holds the workspace's lock for everything but `prepare`."""

    def __init__(self, home: Home, source: Content) -> None:
        self._home, self._source = home, source
        self._prefix, self._number = os.urandom(record.SERIES_DIGITS // 2).hex(), 0
        self._stack = ExitStack()
        self._scratch: Path | None = None
        self._shared: _SharedContent | None = None
        self._latest: Path | None = None
        self._lease: Lease | None = None

    def next_id(self) -> str:
        self._number += 1
        return f"{self._prefix}{self._number % 0x10000:04x}"

    def prepare(self, span: Span) -> None:
        """Copy a large span ahead of the save that will need it, so that the copying holds up no other save."""
        if shared := self._shared:
            shared.copy(span)
            shared.content.sync()

    def save(self, origin: Origin, delta: Delta) -> None:
        shared = self._content_for(delta)
        target = record.saved_folder(self._home) / origin.id
        with self._home.scratch() as folder, ExitStack() as on_failure:
            record.write_record(folder, origin, delta.moved(shared.copy))
            record.write_progress(folder, Progress())
            shared.content.sync()
            os.link(shared.path, folder / record.CONTENT)
            (folder / record.LIVE).write_text(self._latest.name if self._latest else "")
            lease = Lease(folder / record.LIVE)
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
            with self._home.scratch() as bin_, suppress(FileNotFoundError):
                self._latest.rename(bin_ / "save")
        self.release(complete=False)

    def release(self, *, complete: bool) -> None:
        """Leave the latest save for good. Unless it is `complete`, it will say that the sandbox was cut short."""
        if self._latest and complete:
            (self._latest / record.LIVE).unlink(missing_ok=True)
        self.mark_interrupted()
        self._latest = None

    def mark_interrupted(self) -> None:
        """Let go of the lease that shows the latest save's sandbox to be running."""
        if self._lease:
            self._lease.close()
        self._lease = None

    def close(self) -> None:
        self.release(complete=False)
        self._shared = None
        self._stack.close()

    def _content_for(self, delta: Delta) -> _SharedContent:
        """The shared content file, or a new one once most of it is no longer needed. Readers keep the old one open."""
        needed = sum(span.size for span in delta.spans())
        if self._shared is None or self._shared.content.size > 2 * needed + _TOLERATED_WASTE_BYTES:
            self._scratch = self._scratch or self._stack.enter_context(self._home.scratch())
            old, self._shared = self._shared, _SharedContent(self._scratch / os.urandom(6).hex(), self._source)
            if old:
                old.path.unlink()
        return self._shared
