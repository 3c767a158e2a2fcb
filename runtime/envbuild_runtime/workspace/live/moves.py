"""Finds where the content of a deleted file went.

To the host, a file that was moved into an ignored folder looks deleted, and applying that deletion would destroy its
only copy. So the guest is asked to search for each vanished file in the places that changed or are left behind. It
searches by inode, which finds a file even if it was edited after the move, and by content, which finds a copy.
"""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envbuild_core import guest_layout
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import FileChange, FileVersion
from envbuild_runtime.workspace.guest_protocol import ListingEntry, nul_terminated
from envbuild_runtime.workspace.guest_workspace import GuestWorkspace

_MATCH = re.compile(rb"([0-9]{1,9}) (.+)", re.DOTALL)
_BACKUP_ENDINGS = ("~", ".bak", ".orig", ".old", ".backup", ".save", ".tmp")


@dataclass(frozen=True)
class VanishedFile:
    """A file from the host that the guest has deleted, or has replaced with a file that has another inode."""

    original: ListingEntry
    """Its entry in the guest before it vanished."""
    version: FileVersion
    """Its content in the baseline."""
    is_deleted: bool


class MoveDetector:
    """Searches the guest for vanished files. It keeps the results, so only new deletions and places cost a search."""

    def __init__(self, guest: GuestWorkspace, content: ContentStore) -> None:
        self._guest, self._content = guest, content
        self._found: dict[VanishedFile, list[str]] = {}
        self._searched: set[str] = set()
        self._lock = threading.Lock()

    def search(self, vanished: Mapping[str, VanishedFile], places: Sequence[str], *, afresh: bool) -> None:
        """Search `places` in the guest for the vanished files.

        With `afresh`, earlier results are dropped. Without it, a file that was only replaced starts no search, since
        many editors replace a file whenever they save it.
        """
        with self._lock:
            present = set(places)
            # An earlier result still holds if each of its destinations is still among the places.
            found = {
                each: self._found[each]
                for each in vanished.values()
                if not afresh and each in self._found and all(paths.is_within(to, present) for to in self._found[each])
            }
            deleted = [each for each in vanished.values() if each.is_deleted]
            if afresh or any(each not in found for each in deleted):
                found = self._ask_guest(list(vanished.values()), places)
            else:
                more = self._ask_guest(deleted, [place for place in places if place not in self._searched])
                found |= {each: [*found[each], *destinations] for each, destinations in more.items()}
            self._found, self._searched = found, present

    def annotate(self, changes: Sequence[FileChange], vanished: Mapping[str, VanishedFile]) -> list[FileChange]:
        """Return `changes` with `moved_to` set on moved files, and with those held back that could lose content.

        A change is held back if the old content is now in a path that is held back or does not come back. So is a
        deletion that has not been searched for yet.
        """
        written = {change.path: change for change in changes if change.new}
        return [
            self._annotate(change, vanished[change.path], written) if change.path in vanished else change
            for change in changes
        ]

    def _annotate(self, change: FileChange, vanished: VanishedFile, written: Mapping[str, FileChange]) -> FileChange:
        found = self._found.get(vanished)
        if found is None and vanished.is_deleted:
            return replace(change, held=change.held or "it is not known where its content went")
        destinations = [path for path in found or () if path != change.path and not _is_backup(change, path)]
        if not destinations:
            return change
        # Prefer a destination that is written, then one that is held back, then one that stays in the guest.
        best = min(destinations, key=lambda path: (path not in written, path in written and bool(written[path].held)))
        shown = paths.format_list([best])
        if best not in written:
            return replace(change, held=change.held or f"its content is now in {shown}, which stays in the sandbox")
        held = f"its content is now in {shown}, which is held back" if written[best].held else None
        return replace(change, held=change.held or held, moved_to=best)

    def _ask_guest(self, vanished: list[VanishedFile], places: Sequence[str]) -> dict[VanishedFile, list[str]]:
        found: dict[VanishedFile, list[str]] = {each: [] for each in vanished}
        if vanished and places:
            request = nul_terminated([str(guest_layout.IMAGE_TIME), *map(self._describe, vanished), "", *places])
            answer = self._guest.run_script("follow moved files", "find_moved.py", request=request)
            for line in answer.split(b"\0")[:-1]:
                match = _MATCH.fullmatch(line)
                if not match or int(match[1]) >= len(vanished):
                    raise MalformedError("the guest's list of moved files is malformed")
                found[vanished[int(match[1])]].append(paths.check_path(os.fsdecode(match[2]), "the guest"))
        return found

    def _describe(self, vanished: VanishedFile) -> str:
        """Describe a vanished file for `find_moved.py`.

        Only a deleted file with content is searched for by its digest. A copy of an edited file is just a backup.
        """
        inode, existed = vanished.original.identity
        span = vanished.version.span
        sha256 = self._content.digest(span) if vanished.is_deleted and span.size else "-"
        return f"{inode} {existed} {span.size} {sha256}"


def _is_backup(change: FileChange, destination: str) -> bool:
    """Return whether `destination` is a backup of an edited file, as editors and `sed -i.bak` make by renaming."""
    return change.new is not None and destination.removeprefix(change.path) in _BACKUP_ENDINGS
