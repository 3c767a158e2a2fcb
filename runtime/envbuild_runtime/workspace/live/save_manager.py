"""Deciding what one sandbox has on disk: its latest save, and nothing that the user has taken out already."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home
from envbuild_core.parsing.units import timestamp
from envbuild_runtime.workspace.changes import storage as record
from envbuild_runtime.workspace.changes.changeset import Changes
from envbuild_runtime.workspace.changes.storage import Delta, Origin
from envbuild_runtime.workspace.guest_workspace import Commits
from envbuild_runtime.workspace.live.save_writer import Series
from envbuild_runtime.workspace.live.tracker import Mirror


@dataclass
class _Issued:
    """Changes that the user can apply or bundle, and the paths among them that the mirror knows to be applied."""

    changes: Changes
    delta: Delta
    known: set[str] = field(default_factory=set)


class Keeper:
    """Turns a mirror into `Changes`, and into saves. Any thread may use it."""

    def __init__(self, mirror: Mirror, workspace: str, home: Home, log: AuditLog) -> None:
        self.saved: Changes | None = None
        """The saved changes that hold all of the sandbox's work that is still to be taken out."""
        self._mirror, self._workspace, self._home, self._log = mirror, workspace, home, log
        self._series = Series(home, mirror.content)
        mirror.files.on_large = self._series.prepare
        self._latest: _Issued | None = None
        self._used: dict[str, _Issued] = {}
        self._bundled: list[Commits] = []
        self._logged: str | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def changes(self, changes_id: str) -> Changes:
        """The present changes, not saved. If the user saves, applies or bundles them, later saves take that in."""

        def on_use(changes: Changes) -> None:
            with self._lock:
                self._used.setdefault(changes.id, _Issued(changes, delta))
                if self._latest and not self._is_closed:
                    self.save()

        with self._lock:
            self._catch_up()
            delta = self._mirror.delta()
        return Changes(
            self._origin(changes_id), delta, self._mirror.content, home=self._home, log=self._log, on_use=on_use
        )

    def save(self, problems: Sequence[str] = ()) -> Delta:
        """Store the present changes, unless they are stored already, and return them."""
        with self._lock, record.workspace_lock(self._home, self._workspace):
            self._catch_up()
            delta = self._mirror.delta()
            commits = None if delta.commits in self._bundled else delta.commits
            delta = replace(delta, commits=commits, unsaved=(*delta.unsaved, *problems))
            if self._is_closed:
                return delta
            holder = next((each for each in self._issued() if self._holds(each, delta)), None)
            if holder is None and delta:
                holder = self._store(delta)
            elif holder is not self._latest:
                self._drop_latest()
            self.saved = holder.changes if holder and delta else None
            if not self._mirror.guest.machine.running:
                self._series.mark_interrupted()
            return delta

    def close(self, *, complete: bool, discard: bool = False) -> None:
        """Make no more saves. Unless the latest is `complete`, it will say that the sandbox was cut short."""
        with self._lock, record.workspace_lock(self._home, self._workspace):
            self._is_closed = True
            try:
                if discard:
                    self._drop_latest()
                    self.saved = None
                self._series.release(complete=complete)
                if self._latest and self._latest.changes.id != self._logged:
                    self._record(self._latest.changes)
            finally:
                self._series.close()

    def _store(self, delta: Delta) -> _Issued:
        origin = self._origin(self._series.next_id())
        self._series.save(origin, delta)
        changes = Changes(origin, delta, self._mirror.content, home=self._home, log=self._log)
        if self._logged is None:  # The first save and the last are logged, and not the many between them.
            self._record(changes)
        self._latest = _Issued(changes, delta)
        return self._latest

    def _drop_latest(self) -> None:
        self._series.remove()
        self._latest = None

    def _issued(self) -> list[_Issued]:
        return [*self._used.values(), *([self._latest] if self._latest else [])]

    def _catch_up(self) -> None:
        """Take in what has been applied or bundled, by this process or by another."""
        for issued in self._issued():
            fresh = issued.changes.applied - issued.known
            issued.known |= fresh
            for change in issued.delta.files if fresh else ():
                if change.path in fresh:
                    self._mirror.note_applied(change)
            if issued.delta.commits and issued.changes.is_bundled:
                self._bundled = [
                    issued.delta.commits,
                    *(each for each in self._bundled if each != issued.delta.commits),
                ]

    def _holds(self, issued: _Issued, delta: Delta) -> bool:
        """Whether `issued` is on disk, and what is left of it is `delta`."""
        left = replace(
            issued.delta,
            files=tuple(change for change in issued.delta.files if change.path not in issued.known),
            commits=None if issued.delta.commits in self._bundled else issued.delta.commits,
        )
        if issued.known:  # Applying has removed those folders, and may have made others part of the baseline.
            left = replace(left, removed_folders=delta.removed_folders)
        return left == delta and (record.saved_folder(self._home) / issued.changes.id).exists()

    def _origin(self, changes_id: str) -> Origin:
        return Origin(changes_id, timestamp(), self._workspace, self._log.context)

    def _record(self, changes: Changes) -> None:
        self._logged = changes.id
        self._log.record("changes", changes=changes.id, workspace=self._workspace, summary=changes.summary)
