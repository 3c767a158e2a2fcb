"""Decides when a running sandbox needs a new save, and which save holds its remaining work.

The user may apply a save or bundle its commits while the sandbox still runs, even from another process. Later saves
must leave that work out, so each save starts by reading the progress of the earlier ones.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home
from envbuild_core.parsing.units import timestamp
from envbuild_runtime.workspace.changes import storage
from envbuild_runtime.workspace.changes.changeset import Changes
from envbuild_runtime.workspace.datatypes import ChangesOrigin, CommitBundle, WorkspaceDiff
from envbuild_runtime.workspace.live.save_writer import SaveWriter
from envbuild_runtime.workspace.live.tracker import ChangeTracker


@dataclass
class _IssuedChanges:
    """A `Changes` that the user can apply or bundle, with the diff that it was made from."""

    changes: Changes
    diff: WorkspaceDiff
    noted: set[str] = field(default_factory=set)
    """The applied paths that the tracker has already been told about."""


class SaveManager:
    """Turns a tracker's diff into `Changes` objects and automatic saves. Any thread may use it."""

    def __init__(self, tracker: ChangeTracker, workspace: str, home: Home, log: AuditLog) -> None:
        self.saved: Changes | None = None
        """The save that holds all the work that has yet to be applied or bundled, or None if there is no such work."""
        self._tracker, self._workspace, self._home, self._log = tracker, workspace, home, log
        self._writer = SaveWriter(home, tracker.content)
        tracker.files.on_large = self._writer.prepare
        self._latest: _IssuedChanges | None = None
        """The latest automatic save."""
        self._used: dict[str, _IssuedChanges] = {}
        """The results of `changes` that the user has saved, applied or bundled, by id."""
        self._bundled: list[CommitBundle] = []
        self._logged_id: str | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def changes(self, changes_id: str) -> Changes:
        """Return the current changes without saving them.

        If the user saves, applies or bundles the result, the automatic save is updated so that it does not repeat that
        work.
        """

        def on_use(changes: Changes) -> None:
            with self._lock:
                self._used.setdefault(changes.id, _IssuedChanges(changes, diff))
                if self._latest and not self._is_closed:
                    self.save()

        with self._lock:
            self._note_progress()
            diff = self._tracker.diff()
        return Changes(
            self._origin(changes_id), diff, self._tracker.content, home=self._home, log=self._log, on_use=on_use
        )

    def save(self, problems: Sequence[str] = ()) -> WorkspaceDiff:
        """Save the current diff unless an existing save covers it, and return it. `problems` are added to `unsaved`."""
        with self._lock, storage.workspace_lock(self._home, self._workspace):
            self._note_progress()
            diff = self._tracker.diff()
            commits = None if diff.commits in self._bundled else diff.commits
            diff = replace(diff, commits=commits, unsaved=(*diff.unsaved, *problems))
            if self._is_closed:
                return diff
            covering = next((each for each in self._issued() if self._covers(each, diff)), None)
            if covering is None and diff:
                covering = self._store(diff)
            elif covering is not self._latest:
                self._drop_latest()
            self.saved = covering.changes if covering and diff else None
            if not self._tracker.guest.machine.running:
                self._writer.release_lease()  # The machine has died, so the save must not show as running.
            return diff

    def close(self, *, complete: bool, discard: bool = False) -> None:
        """Stop saving. Unless `complete`, the latest save becomes `interrupted`. With `discard`, it is removed."""
        with self._lock, storage.workspace_lock(self._home, self._workspace):
            self._is_closed = True
            try:
                if discard:
                    self._drop_latest()
                    self.saved = None
                self._writer.release(complete=complete)
                if self._latest and self._latest.changes.id != self._logged_id:
                    self._log_save(self._latest.changes)
            finally:
                self._writer.close()

    def _store(self, diff: WorkspaceDiff) -> _IssuedChanges:
        origin = self._origin(self._writer.next_id())
        self._writer.save(origin, diff)
        changes = Changes(origin, diff, self._tracker.content, home=self._home, log=self._log)
        if self._logged_id is None:  # Only the first save is logged here. `close` logs the last.
            self._log_save(changes)
        self._latest = _IssuedChanges(changes, diff)
        return self._latest

    def _drop_latest(self) -> None:
        self._writer.remove()
        self._latest = None

    def _issued(self) -> list[_IssuedChanges]:
        issued = list(self._used.values())
        if self._latest:
            issued.append(self._latest)
        return issued

    def _note_progress(self) -> None:
        """Learn what has been applied or bundled since the last call, by this process or another."""
        for issued in self._issued():
            fresh = issued.changes.applied - issued.noted
            issued.noted |= fresh
            if fresh:
                for change in issued.diff.files:
                    if change.path in fresh:
                        self._tracker.note_applied(change)
            commits = issued.diff.commits
            if commits and issued.changes.is_bundled:
                self._bundled = [commits, *(each for each in self._bundled if each != commits)]

    def _covers(self, issued: _IssuedChanges, diff: WorkspaceDiff) -> bool:
        """Return whether `issued` is on disk, and what has yet to be applied or bundled of it equals `diff`."""
        left = replace(
            issued.diff,
            files=tuple(change for change in issued.diff.files if change.path not in issued.noted),
            commits=None if issued.diff.commits in self._bundled else issued.diff.commits,
        )
        if issued.noted:  # Applying removes folders and adds others to the baseline, so do not compare those.
            left = replace(left, removed_folders=diff.removed_folders)
        return left == diff and (storage.saves_folder(self._home) / issued.changes.id).exists()

    def _origin(self, changes_id: str) -> ChangesOrigin:
        return ChangesOrigin(changes_id, timestamp(), self._workspace, self._log.context)

    def _log_save(self, changes: Changes) -> None:
        self._logged_id = changes.id
        self._log.record("changes", changes=changes.id, workspace=self._workspace, summary=changes.summary)
