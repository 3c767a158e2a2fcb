"""Walks the host's folder once: decides what goes in, sends it, and keeps a copy to compare the guest's with."""

import os
import re
import stat
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import HostError, MalformedError
from envbuild_runtime.workspace import credentials, gitfiles, paths, rules
from envbuild_runtime.workspace.archive import Archive
from envbuild_runtime.workspace.content import PIECE_BYTES, Content, Version
from envbuild_runtime.workspace.folder import FOLDER_FLAGS, Folder, open_file
from envbuild_runtime.workspace.patterns import IgnoreRules, Patterns
from envbuild_runtime.workspace.repository import Repository

CREDENTIAL = "credentials"
DENIED = "denied by --deny-read"
IGNORED = "ignored by git"
UNREADABLE = "unreadable, or not a file"
STATE = "envbuild's own state"

_LOCK = re.compile(rb'\s*\{\s*"format": *\d+,\s*"platform":')


@dataclass
class Baseline:
    """What the host holds of what the guest was given."""

    files: dict[str, Version] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each path that stayed behind, with the reason."""
    ignore: IgnoreRules = field(default_factory=IgnoreRules)
    obeyed: set[str] = field(default_factory=set)
    """Folded paths that the host obeys, although their names do not say so."""
    repositories: dict[str, list[str]] = field(default_factory=dict)
    """Each folder whose history went in, with the files that it tracks and that stayed behind."""
    no_history: dict[str, str] = field(default_factory=dict)


class Packer:
    def __init__(
        self, root: Path, archive: Archive, content: Content, deny_read: Patterns, private: Iterable[Path]
    ) -> None:
        self._root = root
        self._archive = archive
        self._content = content
        self._deny_read = deny_read
        self._private = set(self._inside(private))
        self._tracked: dict[str, list[str]] = defaultdict(list)
        self._wanted: set[str] = set()
        self._result = Baseline()

    def pack(self, obeyed: Iterable[Path]) -> Baseline:
        self._obey(obeyed)
        with Folder(self._root).opened() as fd:
            if ".git" not in os.listdir(fd):
                self._enter_subfolder()
            self._walk("", fd, ignored=False)
        self._archive.finish()
        result = self._result
        for top, missing in result.repositories.items():
            missing += [paths.below(top, path) for path in self._tracked[top] if paths.is_within(path, result.left_out)]
        return result

    def _walk(self, folder: str, fd: int, *, ignored: bool) -> None:
        with os.scandir(fd) as scan:
            entries = {entry.name: entry for entry in scan}
        if entries.pop(".git", None):
            self._enter_repository(folder)
            ignored = False
        if ".gitignore" in entries:
            with suppress(OSError), open_file(".gitignore", fd) as file:
                self._result.ignore.files[folder] = Patterns.from_bytes(file.read(limits.MAX_GIT_FILE_BYTES))
        for name, entry in sorted(entries.items()):
            path, is_folder = paths.join(folder, name), entry.is_dir(follow_symlinks=False)
            if entry.is_symlink() and (rules.why_held(path) or paths.is_within(paths.fold(path), self._result.obeyed)):
                self._obey([Path(os.path.realpath(self._root / path))])
            is_ignored = ignored or self._result.ignore.ignores(path, is_folder)
            if reason := self._why_left_out(path, is_folder, is_ignored):
                self._result.left_out[path] = reason
            elif is_folder:
                self._add_folder(path, fd, is_ignored)
            else:
                self._add_file(path, entry, fd)

    def _why_left_out(self, path: str, is_folder: bool, is_ignored: bool) -> str | None:
        denied = self._deny_read.verdict(path, is_folder)
        if path in self._private:
            return STATE
        if denied:
            return DENIED
        if denied is None and credentials.has_credential_name(path, is_folder):
            return CREDENTIAL
        if denied is None and is_ignored and path not in self._wanted:
            return IGNORED
        return UNREADABLE if paths.is_too_long(path) else None

    def _add_folder(self, path: str, parent_fd: int, ignored: bool) -> None:
        try:
            fd = os.open(paths.split(path)[1], FOLDER_FLAGS, dir_fd=parent_fd)
        except OSError:
            self._result.left_out[path] = UNREADABLE
            return
        try:
            found = os.fstat(fd)
            self._archive.folder(os.fsencode(path), found.st_mode & 0o777, int(found.st_mtime))
            self._result.folders.add(path)
            self._walk(path, fd, ignored=ignored)
        finally:
            os.close(fd)

    def _add_file(self, path: str, entry: os.DirEntry[str], folder_fd: int) -> None:
        try:
            target = os.readlink(os.fsencode(entry.name), dir_fd=folder_fd) if entry.is_symlink() else None
            file = open_file(entry.name, folder_fd) if entry.is_file(follow_symlinks=False) else None
        except OSError:
            target = file = None
        if target:
            self._archive.link(os.fsencode(path), target, 0)
            self._result.files[path] = Version(self._content.add([target]), 0o777, is_link=True)
        elif file is None:
            self._result.left_out[path] = UNREADABLE
        else:
            with file:
                head = os.pread(file.fileno(), credentials.HEAD_BYTES, 0)
                if credentials.holds_credential(entry.name, head) and self._deny_read.verdict(path, False) is None:
                    self._result.left_out[path] = CREDENTIAL
                    return
                if path.endswith(".lock") and _LOCK.match(head):
                    self._result.obeyed |= {paths.fold(path), paths.fold(path.removesuffix("lock") + "toml")}
                found = os.fstat(file.fileno())
                span = self._content.add(self._send(path, file.fileno(), found))
                self._result.files[path] = Version(span, found.st_mode & 0o777)

    def _send(self, path: str, fd: int, found: os.stat_result) -> Iterator[bytes]:
        def pieces() -> Iterator[bytes]:
            rest = found.st_size
            while rest:
                if not (piece := os.read(fd, min(rest, PIECE_BYTES))):
                    raise HostError(f"{self._root / path} shrank while it was being copied", hint="run this again")
                rest -= len(piece)
                yield piece

        mode = found.st_mode & 0o777
        return self._archive.file(os.fsencode(path), mode, found.st_size, int(found.st_mtime), pieces())

    def _enter_repository(self, top: str) -> None:
        result, place = self._result, paths.join(top, ".git")
        try:
            repository = Repository.at(self._root / top)
            self._obey(repository.obeyed())
            result.ignore.tops[top] = [("", patterns) for patterns in repository.excludes()]
            self._track(top, (paths.join(top, path) for path in repository.tracked()))
            reason = repository.why_no_history()
        except (MalformedError, OSError) as error:
            reason = str(error)
        if self._deny_read.verdict(place, True):
            result.left_out[place] = DENIED
        elif reason:
            result.no_history[top] = reason
        else:
            config = gitfiles.guest_config(repository.settings)
            deque(self._archive.file(os.fsencode(f"{place}/config"), 0o644, len(config), 0, [config]), 0)
            for source, part in repository.history():
                self._add_history(source, part, place)
            result.repositories[top] = []

    def _add_history(self, source: Folder, part: str, place: str) -> None:
        found = source.stat(part)
        if found is None or paths.is_too_long(part) or part.endswith((".lock", "/http-alternates")):
            return
        if stat.S_ISDIR(found.st_mode):
            self._archive.folder(os.fsencode(f"{place}/{part}"), 0o755, int(found.st_mtime))
            for name in source.names(part):
                self._add_history(source, f"{part}/{name}", place)
        elif stat.S_ISREG(found.st_mode):
            with source.open(part) as file:
                deque(self._send(f"{place}/{part}", file.fileno(), os.fstat(file.fileno())), 0)

    def _enter_subfolder(self) -> None:
        """Inside a larger repository its ignore rules hold, but its history would show the rest of it."""
        repository = Repository.around(self._root)
        if repository is None:
            return
        self._obey(repository.obeyed())
        inside = self._root.relative_to(repository.top).as_posix()
        outer = IgnoreRules(tops={"": [("", patterns) for patterns in repository.excludes()]})
        for folder in paths.parents(inside):
            data = Folder(repository.top).read(paths.join(folder, ".gitignore"), limits.MAX_GIT_FILE_BYTES)
            outer.files[folder] = Patterns.from_bytes(data)
        if any(outer.ignores(folder, True) for folder in (inside, *paths.parents(inside)[:-1])):
            return
        inherited = [(paths.below(folder, inside), patterns) for folder, patterns in outer.files.items()]
        self._result.ignore.tops[""] = inherited + [(inside, patterns) for _, patterns in outer.tops[""]]
        with suppress(MalformedError):
            self._track("", (paths.below(inside, p) for p in repository.tracked() if p.startswith(inside + "/")))
        self._result.no_history[""] = f"it is only a part of the repository in {repository.top}"

    def _track(self, top: str, tracked: Iterable[str]) -> None:
        """Git does not ignore what it already tracks."""
        self._tracked[top] += tracked
        self._wanted.update(self._tracked[top])
        folders = {paths.split(path)[0] for path in self._tracked[top]}
        self._wanted.update(folders, chain.from_iterable(map(paths.parents, folders)))

    def _obey(self, places: Iterable[Path]) -> None:
        self._result.obeyed.update(map(paths.fold, self._inside(places)))

    def _inside(self, places: Iterable[Path]) -> Iterator[str]:
        return (place.relative_to(self._root).as_posix() for place in places if self._root in place.parents)
