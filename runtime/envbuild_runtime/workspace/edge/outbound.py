"""Decides which of the guest's changes come back to the host, and gives the reason for each that does not.

Changes are judged twice. `OutboundFilter` judges them while the sandbox runs. They may be applied much later, so
`held_at_apply` and `blocked_changes` judge them again against the host as it is by then.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.datatypes import FileChange
from envbuild_runtime.workspace.edge import held_back, host_ignores, refusals
from envbuild_runtime.workspace.edge.inbound import IGNORED, InboundFilter
from envbuild_runtime.workspace.gitignore import IgnoreMatcher, IgnoreRules
from envbuild_runtime.workspace.host_folder import HostFolder

# The reasons for leaving a new path behind in the guest.
HOST_IGNORES = "the host's git ignores it"
GUEST_IGNORES = "the sandbox's git ignores it"
BYTECODE = "it is Python's cache"


class OutboundFilter:
    """Decides what comes back from the guest, given the ignore rules that the guest has at one moment."""

    def __init__(self, inbound: InboundFilter, guest_rules: IgnoreRules) -> None:
        self._inbound = inbound
        self._guest_ignores = IgnoreMatcher(guest_rules)

    def is_kept(self, path: str, is_folder: bool = False) -> bool:
        """Return whether `path` is exempt from the ignore rules, because `--keep` names it or git tracks it."""
        return self._inbound.keep.covers(path, is_folder) or path in self._inbound.tracked

    def why_left_behind(self, path: str, is_folder: bool) -> str | None:
        """Return why a new path stays in the guest without being fetched, or None.

        The host's ignore rules apply as well as the guest's, so the guest cannot lift one by editing a `.gitignore`.
        """
        if self.is_kept(path, is_folder) or paths.is_too_long(path):
            return None
        if "__pycache__" in path.split("/"):
            return BYTECODE
        if self._inbound.is_ignored(path, is_folder):
            return HOST_IGNORES
        return GUEST_IGNORES if self._guest_ignores.covers(path, is_folder) else None

    def may_keep_below(self, folder: str) -> bool:
        """Return whether `--keep` could select something inside `folder`, which must then be searched."""
        return self._inbound.keep.may_match_below(folder)

    def why_refused(self, path: str) -> str | None:
        """Return why a new path is never written, judging by its name, or None."""
        if reason := refusals.why_name_refused(path, is_new=True):
            return reason
        for place in (path, *paths.parents(path)):
            if (reason := self._inbound.left_out.get(place)) and reason != IGNORED:
                return f"the host's own was left out of the sandbox ({reason})"
        return None

    def why_held(self, path: str, *, is_deletion: bool) -> str | None:
        """Return why a change is written only when the user names it, or None."""
        if reason := held_back.why_held(path, self._inbound.protected):
            return reason
        # An untracked file that was copied in may be ignored, in which case `git status` would not show this change.
        reason = self.why_left_behind(path, False)
        if reason == HOST_IGNORES or (reason == GUEST_IGNORES and not is_deletion):
            return reason
        return None


def held_at_apply(changes: Sequence[FileChange], host: HostFolder, protected: Iterable[Path]) -> set[str]:
    """Return the paths of the changes that were held back when saved, or that the host now ignores or protects."""
    added = [change.path for change in changes if change.old is None and not change.kept]
    matcher = IgnoreMatcher(host_ignores.current_rules(host, added))
    folded = held_back.protected_paths(host.root, protected)
    held = {change.path for change in changes if change.held or held_back.why_held(change.path, folded)}
    return held | {path for path in added if matcher.covers(path, False)}


def blocked_changes(changes: Sequence[FileChange], unwritten: Collection[str], named: Collection[str]) -> set[str]:
    """Return the paths of the changes that must wait because those in `unwritten` are not being written.

    A moved file stays at its old path while its new path is not being written, unless the user has `named` the old one.
    Also, nothing can take the place of a file or folder whose deletion waits. Each blocked change can block others, so
    this repeats until it finds no more.
    """
    blocked = set(unwritten)
    while True:
        staying = {change.path for change in changes if change.new is None and change.path in blocked}
        folders = {folder for path in staying for folder in paths.parents(path)}
        found = set()
        for change in changes:
            if change.moved_to in blocked and not paths.is_within(change.path, named):
                found.add(change.path)
            if staying and change.new and (change.path in folders or paths.is_within(change.path, staying)):
                found.add(change.path)
        if found <= blocked:
            return blocked.difference(unwritten)
        blocked |= found
