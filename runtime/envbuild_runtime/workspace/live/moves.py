"""Finding out where the content of a deleted file went.

To the host, a file that was moved into an ignored folder looks deleted, and applying that would destroy its only copy.
So the guest is asked to search the places that changed, or that stay behind, for each vanished file: by its inode,
which finds it even if it was edited after the move, and by its content, which finds a copy.
"""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import Content, FileChange, Version
from envbuild_runtime.workspace.guest_workspace import Entry, Guest, fields

_MATCH = re.compile(rb"([0-9]{1,9}) (.+)", re.DOTALL)
_BACKUP_ENDINGS = ("~", ".bak", ".orig", ".old", ".backup", ".save", ".tmp")


@dataclass(frozen=True)
class Vanished:
    """A file of the host's that the guest has deleted, or has replaced with another file."""

    original: Entry
    version: Version
    is_deleted: bool


class Moves:
    """Remembers the searches, so that only new deletions and new places cost one."""

    def __init__(self, guest: Guest, content: Content) -> None:
        self._guest, self._content = guest, content
        self._found: dict[Vanished, list[str]] = {}
        self._searched: set[str] = set()
        self._lock = threading.Lock()

    def trace(self, vanished: Mapping[str, Vanished], places: Sequence[str], *, afresh: bool) -> None:
        """Search `places` for the vanished files. Unless `afresh`, files that were only replaced start no search."""
        with self._lock:
            present = set(places)
            found = {
                each: self._found[each]
                for each in vanished.values()
                if not afresh and each in self._found and all(paths.is_within(to, present) for to in self._found[each])
            }
            deleted = [each for each in vanished.values() if each.is_deleted]
            if afresh or any(each not in found for each in deleted):
                found = self._search(list(vanished.values()), places)
            else:
                more = self._search(deleted, [place for place in places if place not in self._searched])
                found |= {each: [*found[each], *destinations] for each, destinations in more.items()}
            self._found, self._searched = found, present

    def explain(self, changes: Sequence[FileChange], vanished: Mapping[str, Vanished]) -> list[FileChange]:
        """`changes`, with those held back that would remove content which does not come back under another path."""
        written = {change.path: change for change in changes if change.new}
        return [
            self._explain(change, vanished[change.path], written) if change.path in vanished else change
            for change in changes
        ]

    def _explain(self, change: FileChange, vanished: Vanished, written: Mapping[str, FileChange]) -> FileChange:
        found = self._found.get(vanished)
        if found is None and vanished.is_deleted:
            return replace(change, held=change.held or "it is not known where its content went")
        destinations = [path for path in found or () if path != change.path and not _is_backup(change, path)]
        if not destinations:
            return change
        best = min(destinations, key=lambda path: (path not in written, path in written and bool(written[path].held)))
        shown = paths.listed([best])
        if best not in written:
            return replace(change, held=change.held or f"its content is now in {shown}, which stays in the sandbox")
        held = written[best].held and f"its content is now in {shown}, which is held back"
        return replace(change, held=change.held or held, moved_to=best)

    def _search(self, vanished: list[Vanished], places: Sequence[str]) -> dict[Vanished, list[str]]:
        found: dict[Vanished, list[str]] = {each: [] for each in vanished}
        if vanished and places:
            request = fields(map(self._describe, vanished)) + b"\0" + fields(places)
            for line in self._guest.ask("follow moved files", "find_moved.py", request=request).split(b"\0")[:-1]:
                match = _MATCH.fullmatch(line)
                if not match or int(match[1]) >= len(vanished):
                    raise MalformedError("the guest's list of moved files is malformed")
                found[vanished[int(match[1])]].append(paths.check_path(os.fsdecode(match[2]), "the guest"))
        return found

    def _describe(self, vanished: Vanished) -> str:
        """A copy of a file that was edited is only a backup, and an empty file has no content to lose."""
        inode, existed = vanished.original.identity
        span = vanished.version.span
        sha256 = self._content.digest(span) if vanished.is_deleted and span.size else "-"
        return f"{inode} {existed} {span.size} {sha256}"


def _is_backup(change: FileChange, destination: str) -> bool:
    """Editors and `sed -i.bak` rename a file aside before they write the new one. That is an edit, not a move."""
    return change.new is not None and destination.removeprefix(change.path) in _BACKUP_ENDINGS
