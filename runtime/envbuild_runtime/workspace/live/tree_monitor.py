"""Keeping the survey of the guest's workspace up to date, from a whole listing or from the watcher's news.

The host tells the watcher which folders to watch, one level at a time, so that an ignored folder such as
`node_modules` costs nothing however much happens in it.
"""

import threading
from dataclasses import replace

from envbuild_core import limits
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import Content, Version
from envbuild_runtime.workspace.edge.inbound import Edge, WayBack
from envbuild_runtime.workspace.gitignore import Patterns, lines_of
from envbuild_runtime.workspace.guest_workspace import Entry, Guest, TransferError
from envbuild_runtime.workspace.live.classification import Survey, survey
from envbuild_runtime.workspace.live.commits import History
from envbuild_runtime.workspace.live.file_cache import Files
from envbuild_runtime.workspace.live.listing import Listing
from envbuild_runtime.workspace.live.resident_script import Helper, read_news
from envbuild_runtime.workspace.packer import Baseline

_LISTING_TRIES = 3


class Names:
    """`survey` is always whole: it is replaced only by one in which every folder has been listed."""

    def __init__(
        self,
        guest: Guest,
        content: Content,
        edge: Edge,
        baseline: Baseline,
        files: Files,
        history: History,
        listing: bytes,
    ) -> None:
        self.news = threading.Event()
        """Set when the watcher has something to tell, or has stopped."""
        self.watcher = Helper(guest, "watch.py", self.news.set)
        self._guest, self._content, self._edge, self._baseline = guest, content, edge, baseline
        self._files, self._history = files, history
        self._lock = threading.Lock()
        self._listing = Listing()
        self._listing.replace(listing)
        for children in self._listing.folders.values():
            for path in children.keys() & baseline.files.keys():
                files.remember(children[path], baseline.files[path])
        self._original_rules = self._rule_files()
        self._rules: dict[str, Version | None] | None = None
        self._way_back = WayBack(edge, edge.ignore)
        self.survey = survey(self._listing, self._way_back, baseline, ())

    def start_watching(self) -> None:
        """Watch what was copied in. No command may have run yet, since the folders are not listed again."""
        with self._lock:
            folders, repositories = self.survey.folders, self.survey.repositories
            orders = [f"w{folder}" for folder in folders] + [f"g{path}" for path in repositories]
            self._listing.update(read_news(self.watcher, orders))
            self._listing.watched.update(folders, repositories)

    def list_everything(self) -> None:
        """Survey a new listing of the whole workspace."""
        with self._lock:
            self._listing.replace(self._whole_listing())
            self._history.is_outdated = True
            self._settle(watching=False)

    def follow_watcher(self) -> None:
        """Survey what the watcher has seen. One that has lost events is replaced, and everything is listed again."""
        with self._lock:
            try:
                self._ask_watcher([], [])
                self._settle(watching=True)
            except TransferError:
                self._settle(watching=True)

    def _whole_listing(self) -> bytes:
        """A folder that goes while it is listed fails the listing, and half a listing would read as deletions."""
        for _ in range(_LISTING_TRIES - 1):
            try:
                return self._guest.listing()
            except TransferError:
                continue
        return self._guest.listing()

    def _settle(self, *, watching: bool) -> None:
        """Survey, read the ignore rules and list the folders that this turns up, and repeat until there are none."""
        tried: set[str] = set()
        for _ in range(4 * limits.MAX_PATH_DEPTH):
            unread = {entry.path for entry in self._rule_entries() if self._is_readable(entry)} - tried
            found = survey(self._listing, self._current_way_back(), self._baseline, unread)
            folders, repositories = self._unwatched(found) if watching else ([], [])
            if not (found.unread_rules or folders or repositories):
                self.survey = found
                self._files.forget_all_but(found)
                return
            tried.update(entry.path for entry in found.unread_rules)
            self._files.fetch(found.unread_rules, quickly=watching)
            if folders or repositories:
                self._ask_watcher(folders, repositories)
        raise TransferError("the guest's folders change too fast to be listed")

    def _unwatched(self, found: Survey) -> tuple[list[str], list[str]]:
        """The outermost folders that the watcher has to list, and the repositories that it has to watch."""
        watched, listed = self._listing.watched, self._listing.folders
        folders = {folder for folder in found.folders if folder not in watched or folder not in listed}
        outermost = [folder for folder in folders if folders.isdisjoint(paths.parents(folder))]
        return outermost, [path for path in found.repositories if path not in watched]

    def _ask_watcher(self, folders: list[str], repositories: list[str]) -> None:
        for folder in folders:
            self._listing.expect(folder)
        self._listing.watched.update(repositories)
        orders = [f"l{folder}" for folder in folders] + [f"g{path}" for path in repositories]
        try:
            if self._listing.update(read_news(self.watcher, orders)) or repositories:
                self._history.is_outdated = True
        except BaseException:
            self._listing.watched.clear()
            raise

    def _rule_entries(self) -> list[Entry]:
        found = (children.get(paths.join(folder, ".gitignore")) for folder, children in self._listing.folders.items())
        return [entry for entry in found if entry and entry.kind == "f"]

    def _is_readable(self, entry: Entry) -> bool:
        return self._files.is_stale(entry) and entry.size <= limits.MAX_GIT_FILE_BYTES

    def _rule_files(self) -> dict[str, Version | None]:
        """For each folder with a `.gitignore`, its content. None stands for one that is over the limit."""
        found: dict[str, Version | None] = {}
        for entry in self._rule_entries():
            if entry.size > limits.MAX_GIT_FILE_BYTES:
                found[paths.split(entry.path)[0]] = None
            elif version := self._files.version(entry.path):
                found[paths.split(entry.path)[0]] = version
        return found

    def _current_way_back(self) -> WayBack:
        """With the rules as the guest has them: a tool that writes a cache often writes a `.gitignore` into it.

        Rules that are over the limits could hide anything on the host, so they count as ignoring everything.
        """
        if (rule_files := self._rule_files()) == self._rules:
            return self._way_back
        patterns, budget = {}, limits.MAX_IGNORE_PATTERNS
        for folder, version in sorted(rule_files.items(), key=lambda item: item[0].count("/")):
            if folder in self._edge.ignore.files and self._original_rules.get(folder, False) == version:
                patterns[folder] = self._edge.ignore.files[folder]
                continue
            lines = lines_of(self._content.read(version.span, limits.MAX_GIT_FILE_BYTES)) if version else ["*"]
            patterns[folder] = Patterns(lines if len(lines) <= budget else ["*"])
            budget -= len(lines)
        self._rules, self._way_back = rule_files, WayBack(self._edge, replace(self._edge.ignore, files=patterns))
        return self._way_back
