"""The one place that decides what crosses the workspace's edge. Every path that stays behind gets a reason.

`Edge` decides what goes in, and learns the host's side as the workspace is packed. `WayBack` adds the guest's own
ignore rules to that, and decides what comes back. `hold_at_apply` has the last word, on the host as it is by then.
The lists that they consult are in `credentials.py` and `rules.py`.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from envbuild_core.files import links_and_target
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import FileChange
from envbuild_runtime.workspace.edge import credentials
from envbuild_runtime.workspace.edge import host_ignores as host_rules
from envbuild_runtime.workspace.edge import refusals as rules
from envbuild_runtime.workspace.edge.globs import Globs
from envbuild_runtime.workspace.git.repository import Repository
from envbuild_runtime.workspace.gitignore import IgnoreRules, Ignoring
from envbuild_runtime.workspace.host_folder import Folder

CREDENTIAL = "credentials"
DENIED = "denied by --deny-read"
IGNORED = "ignored by git"
UNREADABLE = "unreadable, or not a file"
STATE = "envbuild's own state"

HOST_IGNORES = "the host's git ignores it"
GUEST_IGNORES = "the sandbox's git ignores it"
BYTECODE = "it is Python's cache"


class Edge:
    """The user's patterns and the host's side of one workspace."""

    def __init__(self, root: Path, deny_read: Globs, allow_read: Globs, keep: Globs, private: Iterable[Path]) -> None:
        self.root = root
        self.deny_read, self.allow_read, self.keep = deny_read, allow_read, keep
        self.ignore = IgnoreRules()
        self.tracked: set[str] = set()
        """What the host's git tracks, and the folders that hold it."""
        self.obeyed: set[str] = set()
        """Folded paths that the host obeys, although their names do not say so."""
        self.histories: dict[str, Repository | None] = {}
        """Each folder where a repository starts, with that repository if its history goes in."""
        self.left_out: dict[str, str] = {}
        """Each path that stayed on the host, with the reason."""
        self._private = set(_inside(root, private))
        self._ignoring = Ignoring(self.ignore)
        self._credential_folders: set[str] = set()
        self._searched: set[str] = set()
        self._lead_to_allowed: set[str] = set()

    def obey(self, places: Iterable[Path]) -> None:
        """Hold back changes to `places`, and to every link on the way to them."""
        self.obeyed |= obeyed_paths(self.root, places)

    def why_left_out(self, path: str, is_folder: bool) -> str | None:
        """Why `path` stays on the host, as far as its name tells. Folders must be asked about before what they hold."""
        denied = self.deny_read.verdict(path, is_folder)
        if path in self._private:
            return STATE
        if denied:
            return DENIED
        if paths.is_too_long(path):
            return UNREADABLE
        if self.allow_read.covers(path, is_folder) or denied is False:
            return None
        if paths.split(path)[0] in self._credential_folders or credentials.has_credential_name(path, is_folder):
            if is_folder and (path in self.tracked or self._holds_allowed(path)):
                self._credential_folders.add(path)  # Each file in it is judged by itself.
                return None
            return None if not is_folder and self._is_committed(path) else CREDENTIAL
        if self.is_ignored(path, is_folder) and not (is_folder and self._holds_allowed(path)):
            return IGNORED
        return None

    def why_content_left_out(self, path: str, head: bytes) -> str | None:
        """Why a file whose name let it pass stays on the host after all, given its first bytes."""
        if not credentials.holds_credential(paths.split(path)[1], head):
            return None
        is_let_in = self.deny_read.verdict(path, False) is False or self.allow_read.covers(path, False)
        return None if is_let_in or self._is_committed(path) else CREDENTIAL

    def is_secret(self, path: str, head: bytes) -> bool:
        """Whether a version of `path` that is not in the working tree, such as a stashed one, must stay on the host."""
        places = [(path, False), *((folder, True) for folder in paths.parents(path)[:-1])]
        has_name = any(credentials.has_credential_name(*place) for place in places)
        return (
            has_name or self.deny_read.covers(path, False) or credentials.holds_credential(paths.split(path)[1], head)
        )

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        """Whether the host's git ignores `path`. It does not ignore what it already tracks."""
        return path not in self.tracked and self._ignoring.covers(path, is_folder)

    def _is_committed(self, path: str) -> bool:
        """A file that the guest could read from the history anyway gains nothing by being withheld."""
        top = next((folder for folder in paths.parents(path) if folder in self.histories), None)
        if top is None or path not in self.tracked or (repository := self.histories[top]) is None:
            return False
        from envbuild_runtime.workspace.git.objects import is_committed

        return is_committed(repository, paths.below(top, path))

    def _holds_allowed(self, folder: str) -> bool:
        """Whether `--allow-read` names something inside a folder that would stay out."""
        if self.allow_read.may_match_below(folder) and not paths.is_within(folder, self._searched):
            self._searched.add(folder)
            for place, folders, files in os.walk(self.root / folder):
                inside = os.path.relpath(place, self.root)
                if any(self.allow_read.verdict(f"{inside}/{name}", name in folders) for name in folders + files):
                    self._lead_to_allowed.update((inside, *paths.parents(inside)))
        return folder in self._lead_to_allowed


class WayBack:
    """What comes back from the guest, given the ignore rules that it has at one moment."""

    def __init__(self, edge: Edge, guest_rules: IgnoreRules) -> None:
        self._edge = edge
        self._guest = Ignoring(guest_rules)

    def is_kept(self, path: str, is_folder: bool = False) -> bool:
        """Whether `path` comes back whatever the ignore rules say."""
        return self._edge.keep.covers(path, is_folder) or path in self._edge.tracked

    def why_stays_behind(self, path: str, is_folder: bool) -> str | None:
        """Why a new path is not even fetched. The host's rules count as well, so the guest cannot lift one."""
        if self.is_kept(path, is_folder) or paths.is_too_long(path):
            return None
        if "__pycache__" in path.split("/"):
            return BYTECODE
        if self._edge.is_ignored(path, is_folder):
            return HOST_IGNORES
        return GUEST_IGNORES if self._guest.covers(path, is_folder) else None

    def may_keep_below(self, folder: str) -> bool:
        """Whether a folder that stays behind has to be searched for what `--keep` names."""
        return self._edge.keep.may_match_below(folder)

    def why_refused(self, path: str) -> str | None:
        """Why a new path is never written, as far as its name tells."""
        if reason := rules.why_name_refused(path, is_new=True):
            return reason
        for place in (path, *paths.parents(path)):
            if (reason := self._edge.left_out.get(place)) and reason != IGNORED:
                return f"the host's own was left out of the sandbox ({reason})"
        return None

    def why_held(self, path: str, *, is_deletion: bool) -> str | None:
        """Why a change is written only when the user names it."""
        if reason := rules.why_held(path, self._edge.obeyed):
            return reason
        # An untracked file that went in can be ignored too, and `git status` would not show what became of it.
        reason = self.why_stays_behind(path, False)
        return reason if reason == HOST_IGNORES or (reason == GUEST_IGNORES and not is_deletion) else None


def hold_at_apply(changes: Sequence[FileChange], host: Folder, obeyed: Iterable[Path]) -> set[str]:
    """The paths among `changes` that are held back, by their own record or by the host's rules as they are now."""
    added = [change.path for change in changes if change.old is None and not change.kept]
    ignoring, places = Ignoring(host_rules.present_rules(host, added)), obeyed_paths(host.root, obeyed)
    held = {change.path for change in changes if change.held or rules.why_held(change.path, places)}
    return held | {path for path in added if ignoring.covers(path, False)}


def hold_dependants(changes: Sequence[FileChange], unwritten: Collection[str], named: Collection[str]) -> set[str]:
    """The paths among `changes` that have to wait because those in `unwritten` are not being written.

    A file stays while the place that its content moved to is missing, unless the user has named it. And nothing can
    take the place of a file or folder that stays.
    """
    waiting = set(unwritten)
    while True:
        staying = {change.path for change in changes if change.new is None and change.path in waiting}
        folders = {folder for path in staying for folder in paths.parents(path)}
        found = {
            change.path
            for change in changes
            if (change.moved_to in waiting and not paths.is_within(change.path, named))
            or (staying and change.new and (change.path in folders or paths.is_within(change.path, staying)))
        }
        if found <= waiting:
            return waiting.difference(unwritten)
        waiting |= found


def obeyed_paths(root: Path, places: Iterable[Path]) -> set[str]:
    """The folded paths in the workspace `root` that decide what the host reads at `places`."""
    steps = (step for place in places for step in links_and_target(place))
    return set(map(paths.fold, _inside(root, steps)))


def _inside(root: Path, places: Iterable[Path]) -> list[str]:
    return [place.relative_to(root).as_posix() for place in places if root in place.parents]
