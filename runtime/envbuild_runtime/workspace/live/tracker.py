"""The host's picture of the guest's workspace: its names, the content of what changed, and its commits.

The picture is brought up to date in steps that may run at the same time, so that a large file does not hold up a small
one. `delta` describes it at any moment, and says what is still missing.
"""

import threading
from collections.abc import Callable, Iterator, Sequence

from envbuild_core import limits
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.changes.storage import Delta
from envbuild_runtime.workspace.content_store import Content, FileChange
from envbuild_runtime.workspace.edge import refusals as rules
from envbuild_runtime.workspace.edge.inbound import BYTECODE, Edge
from envbuild_runtime.workspace.edge.refusals import Refusal
from envbuild_runtime.workspace.guest_workspace import Entry, Guest
from envbuild_runtime.workspace.host_folder import Folder
from envbuild_runtime.workspace.live.classification import Survey
from envbuild_runtime.workspace.live.commits import History
from envbuild_runtime.workspace.live.file_cache import Files
from envbuild_runtime.workspace.live.moves import Moves, Vanished
from envbuild_runtime.workspace.live.tree_monitor import Names
from envbuild_runtime.workspace.packer import Baseline

_MOST_LEFT_BEHIND_NAMED = 100


class Mirror:
    """Any thread may use it."""

    def __init__(self, guest: Guest, content: Content, edge: Edge, baseline: Baseline, listing: bytes) -> None:
        """`listing` is the guest's workspace right after it was copied in."""
        self.guest = guest
        self.content = content
        self._edge, self._baseline = edge, baseline
        self.files = Files(guest)
        self.history = History(guest)
        self.names = Names(guest, content, edge, baseline, self.files, self.history, listing)
        self._moves = Moves(guest, content)
        self._originals = {path: each for path, each in self.names.survey.files.items() if path in baseline.files}
        self._lock = threading.Lock()

    def look(self, *, thorough: bool, on_progress: Callable[[], object]) -> None:
        """Bring all of the picture up to date. `thorough` lists the whole workspace, and so needs no watcher."""
        if thorough:
            self.names.list_everything()
        else:
            self.names.follow_watcher()
            self.files.fetch_small(self.names.survey)
        self.files.fetch_all(lambda: self.names.survey, on_progress)
        self.update_history()
        self.trace_moves(afresh=thorough)

    def update_history(self) -> None:
        survey = self.names.survey
        attributes = (self.files.version(path) for path in survey.files if path.endswith(".gitattributes"))
        has_filters = any(b"filter=" in self.content.read(each.span, limits.MIB) for each in attributes if each)
        self.history.update(survey.repositories, has_filters=has_filters)

    def has_deletions(self) -> bool:
        with self._lock:
            return not self._baseline.files.keys() <= self.names.survey.files.keys()

    def trace_moves(self, *, afresh: bool = False) -> None:
        survey = self.names.survey
        with self._lock:
            vanished = self._vanished(survey)
            touched = [path for path, entry in survey.files.items() if entry != self._originals.get(path)]
        places = [*touched, *survey.refused, *survey.excess, *survey.stay_behind, *survey.repositories]
        self._moves.trace(vanished, list(dict.fromkeys(places)), afresh=afresh)

    def note_applied(self, change: FileChange) -> None:
        """What has been applied is the host's content from now on."""
        with self._lock:
            if change.written:
                self._baseline.files[change.path] = change.written
                self._baseline.folders.update(paths.parents(change.path)[:-1])
                if entry := self.names.survey.files.get(change.path):
                    self._originals[change.path] = entry
            else:
                self._baseline.files.pop(change.path, None)

    def delta(self) -> Delta:
        """What differs between the guest and the host's folder as it was copied, or as it was last applied."""
        survey = self.names.survey
        too_large = f"a sandbox can send back at most {format_size(limits.MAX_RETURNED_BYTES)}"
        refused = survey.refused | dict.fromkeys(self.files.too_large(survey), too_large)
        with self._lock:
            changes = [change for change in self._changes(survey) if change.path not in refused]
            vanished = self._vanished(survey)
            removed_folders = self._baseline.folders.difference(survey.folders)
        refused |= {each.path: each.reason for each in rules.refusals(changes, self.content, Folder(self._edge.root))}
        changes = [change for change in changes if change.path not in refused]
        left = sorted((path, reason) for path, reason in survey.stay_behind.items() if reason != BYTECODE)
        return Delta(
            files=tuple(self._moves.explain(changes, vanished)),
            refused=tuple(Refusal(*item) for item in sorted(refused.items())),
            left_behind=tuple(Refusal(*item) for item in left[:_MOST_LEFT_BEHIND_NAMED]),
            removed_folders=tuple(sorted(removed_folders)),
            commits=self.history.commits,
            unsaved=tuple(self._notices(survey, self.files.stale(survey))),
        )

    def _changes(self, survey: Survey) -> Iterator[FileChange]:
        before, way_back = self._baseline.files, survey.way_back
        for path in sorted(before.keys() | survey.files.keys()):
            old = before.get(path)
            new = (self.files.version(path) or old) if path in survey.files else None
            if new is not old and not self.content.same(old, FileChange(path, old, new).written):
                held = way_back.why_held(path, is_deletion=new is None)
                yield FileChange(path, old, new, held, kept=old is None and way_back.is_kept(path))

    def _vanished(self, survey: Survey) -> dict[str, Vanished]:
        found = {}
        for path, version in self._baseline.files.items():
            original, now = self._originals.get(path) or Entry(path, "f", 0, b""), survey.files.get(path)
            if now is None or (now != original and now.identity[0] != original.identity[0]):
                found[path] = Vanished(original, version, is_deleted=now is None)
        return found

    def _notices(self, survey: Survey, stale: Sequence[Entry]) -> Iterator[str]:
        if stale:
            yield f"the latest content of {paths.listed(sorted(entry.path for entry in stale))} is not in this save"
        if self.history.is_outdated or self.history.is_updating:
            yield "the latest commits are not in this save"
        if survey.excess:
            yield (
                f"the limit of {limits.MAX_CHANGED_FILES:,} new files left {count(len(survey.excess), 'file')} behind, "
                f"such as {paths.listed(survey.excess[-1:])}; name folders of generated files in .gitignore"
            )
        yield from self.history.notices
