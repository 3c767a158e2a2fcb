"""Finds what the guest changed: lists its workspace, fetches what differs from the last look, and applies the rules."""

import time
from collections.abc import Iterator
from dataclasses import replace

from envbuild_core import limits, progress
from envbuild_core.errors import MalformedError
from envbuild_core.units import format_size
from envbuild_runtime.workspace import pack, paths, rules
from envbuild_runtime.workspace.content import Content, FileChange, Version
from envbuild_runtime.workspace.folder import Folder
from envbuild_runtime.workspace.guest import Commits, Entry, Guest, TransferError, entries
from envbuild_runtime.workspace.pack import Baseline
from envbuild_runtime.workspace.patterns import IgnoreRules, Patterns, lines_of
from envbuild_runtime.workspace.record import Delta
from envbuild_runtime.workspace.rules import Refusal

Seen = dict[str, tuple[bytes, Version]]
"""For each file, its stamp in the guest when it was last read, and what it held then."""

_LISTING_TRIES = 3
_MOST_IGNORED_NAMED = 100


class Comparison:
    """One look at the guest's workspace."""

    def __init__(self, guest: Guest, baseline: Baseline, seen: Seen, content: Content, host: Folder) -> None:
        self._guest = guest
        self._baseline = baseline
        self._seen = seen
        self._content = content
        self._host = host
        self._deadline = time.monotonic() + limits.MAX_TRANSFER_SECONDS
        self._refused: dict[str, str] = {}
        self._ignored: dict[str, None] = {}
        self._folder_verdicts: dict[str, str | None] = {}
        self._listing = self._list()
        self._ignore = self._ignore_rules()

    def delta(self) -> Delta:
        baseline = self._baseline
        present: dict[str, Entry] = {}
        gone_folders, has_repository = set(baseline.folders), False
        for entry in self._entries():
            has_repository |= entry.path == ".git"
            if entry.kind == "d":
                gone_folders.discard(entry.path)
            if self._comes_back(entry):
                present[entry.path] = entry
            if len(present) + len(self._refused) > len(baseline.files) + limits.MAX_CHANGED_FILES:
                raise MalformedError(
                    f"the guest added more than the limit of {limits.MAX_CHANGED_FILES:,} files",
                    hint="name folders of generated files in .gitignore",
                )
        self._fetch(list(present.values()))
        changes = list(self._changes({path: self._seen[path][1] for path in present if path in self._seen}))
        self._refused |= {each.path: each.reason for each in rules.refusals(changes, self._content, self._host)}
        return Delta(
            files=tuple(change for change in changes if change.path not in self._refused),
            refused=tuple(Refusal(*item) for item in sorted(self._refused.items())),
            ignored=tuple(sorted(self._ignored)),
            removed_folders=tuple(sorted(gone_folders)),
            commits=self._commits() if has_repository else None,
        )

    def _list(self) -> bytes:
        """A folder that goes while it is listed fails the listing, and half a listing would read as deletions."""
        for _ in range(_LISTING_TRIES - 1):
            try:
                return self._guest.listing()
            except TransferError:
                continue
        return self._guest.listing()

    def _entries(self) -> Iterator[Entry]:
        for entry in entries(self._listing):
            if time.monotonic() > self._deadline:
                raise MalformedError(f"the guest's workspace took over {limits.MAX_TRANSFER_SECONDS} s to compare")
            yield entry

    def _ignore_rules(self) -> IgnoreRules:
        """The rules as the guest left them: a tool that writes a cache often writes a `.gitignore` into it."""
        files = {
            folder: patterns
            for folder, patterns in self._baseline.ignore.files.items()
            if paths.join(folder, ".gitignore") in self._baseline.left_out
        }
        found: list[Entry] = []
        for entry in self._entries():
            is_rules = entry.kind == "f" and paths.split(entry.path)[1] == ".gitignore"
            if is_rules and entry.size <= limits.MAX_GIT_FILE_BYTES and len(found) < limits.MAX_CHANGED_FILES:
                found += [] if paths.is_too_long(entry.path) else [entry]
        self._fetch(found)
        self._refused.clear()
        budget = limits.MAX_IGNORE_PATTERNS
        for entry in sorted(found, key=lambda entry: entry.path.count("/")):
            if entry.path in self._seen:
                version = self._seen[entry.path][1]
                lines = lines_of(self._content.read(version.span, limits.MAX_GIT_FILE_BYTES))
                if version != self._baseline.files.get(entry.path):
                    lines = lines[:budget]
                    budget -= len(lines)
                files[paths.split(entry.path)[0]] = Patterns(lines)
        return replace(self._baseline.ignore, files=files)

    def _comes_back(self, entry: Entry) -> bool:
        path, name = entry.path, paths.split(entry.path)[1]
        if name == ".git":
            if paths.split(path)[0] not in self._baseline.repositories and not self._ignored_part(path, False):
                self._leave(path)
            return False
        if entry.kind not in "fl":
            return False
        is_new = path not in self._baseline.files
        if is_new and not paths.is_too_long(path) and (ignored := self._ignored_part(path, False)):
            self._leave(ignored)
            return False
        if is_new and (reason := rules.why_name_refused(path, is_new=True) or self._why_withheld(path)):
            self._refused[path[: limits.MAX_PATH_BYTES]] = reason
            return False
        return True

    def _ignored_part(self, path: str, is_folder: bool) -> str | None:
        """The outermost of `path` and its folders that git ignores."""
        if is_folder and path in self._folder_verdicts:
            return self._folder_verdicts[path]
        folder, name = paths.split(path)
        if paths.is_too_long(path):
            return None
        part = self._ignored_part(folder, True) if folder and folder not in self._ignore.tops else None
        if part is None and (name == "__pycache__" or self._ignore.ignores(path, is_folder)):
            part = path
        if is_folder:
            if len(self._folder_verdicts) > limits.MAX_CHANGED_FILES:
                self._folder_verdicts.clear()
            self._folder_verdicts[path] = part
        return part

    def _why_withheld(self, path: str) -> str | None:
        reasons = (self._baseline.left_out.get(place) for place in (path, *paths.parents(path)))
        reason = next((reason for reason in reasons if reason and reason != pack.IGNORED), None)
        return reason and f"the host's own was left out of the sandbox ({reason})"

    def _leave(self, path: str) -> None:
        if len(self._ignored) < _MOST_IGNORED_NAMED and not path.endswith("__pycache__"):
            self._ignored[path] = None

    def _fetch(self, found: list[Entry]) -> None:
        """Read what has changed since the last look. When not all of it fits, the largest files stay behind."""
        stale = [entry for entry in found if entry.path not in self._seen or self._seen[entry.path][0] != entry.stamp]
        wanted, room = [], self._guest.allowance
        for entry in sorted(stale, key=lambda entry: entry.size):
            self._seen.pop(entry.path, None)
            room -= entry.size
            if room >= 0:
                wanted.append(entry)
            else:
                self._refused[entry.path] = f"a sandbox can send back at most {format_size(limits.MAX_RETURNED_BYTES)}"
        for entry, version in zip(wanted, self._guest.fetch([entry.path for entry in wanted]), strict=True):
            if version:
                self._seen[entry.path] = (entry.stamp, version)

    def _changes(self, now: dict[str, Version]) -> Iterator[FileChange]:
        before = self._baseline.files
        for path in sorted(before.keys() | now.keys()):
            old, new = before.get(path), now.get(path)
            if path in self._refused or self._content.same(old, FileChange(path, old, new).written):
                continue
            if new and any(folder in now for folder in paths.parents(path)):
                raise MalformedError(f"the guest says that {paths.listed([path])} is inside a file or a link")
            yield FileChange(path, old, new, rules.why_held(path, self._baseline.obeyed))

    def _commits(self) -> Commits | None:
        try:
            return self._guest.commits()
        except (TransferError, MalformedError) as error:
            progress.warn(f"the sandbox's commits are lost, but not its files: {error.message}")
            return None
