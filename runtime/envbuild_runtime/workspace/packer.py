"""Walks the host's folder once: sends what `Edge` lets in, and keeps a copy to compare the guest's with."""

import os
import re
import stat
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from envbuild_core import limits
from envbuild_core.errors import HostError, MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import PIECE_BYTES, Content, Version
from envbuild_runtime.workspace.edge import credentials
from envbuild_runtime.workspace.edge import host_ignores as host_rules
from envbuild_runtime.workspace.edge import refusals as rules
from envbuild_runtime.workspace.edge.inbound import DENIED, UNREADABLE, Edge
from envbuild_runtime.workspace.git import config as gitfiles
from envbuild_runtime.workspace.git.repository import Repository
from envbuild_runtime.workspace.gitignore import Patterns
from envbuild_runtime.workspace.host_folder import FOLDER_FLAGS, Folder, open_file
from envbuild_runtime.workspace.tar_writer import Archive

_LOCK = re.compile(rb'\s*\{\s*"format": *\d+,\s*"platform":')
_NOT_HISTORY = (".lock", ".keep", "/http-alternates")


@dataclass
class Baseline:
    """What the host holds of what the guest was given."""

    files: dict[str, Version] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    repositories: dict[str, list[str]] = field(default_factory=dict)
    """Each folder whose history went in, with the files that it tracks and that stayed behind."""
    no_history: dict[str, str] = field(default_factory=dict)
    stashes: dict[str, str | None] = field(default_factory=dict)
    """Each of those repositories that has a stash, with how its secrets are stored: `loose`, `packed` or None."""


class Packer:
    """Writes one workspace to an archive, and tells its `Edge` what it finds on the way."""

    def __init__(self, edge: Edge, archive: Archive, content: Content) -> None:
        self._edge = edge
        self._root = edge.root
        self._archive = archive
        self._content = content
        self._tracked: dict[str, list[str]] = defaultdict(list)
        self._result = Baseline()

    def pack(self) -> Baseline:
        with Folder(self._root).opened() as fd:
            if ".git" not in os.listdir(fd):
                self._enter_subfolder()
            self._walk("", fd)
        self._archive.finish()
        left_out = self._edge.left_out
        for top, missing in self._result.repositories.items():
            missing += [paths.below(top, path) for path in self._tracked[top] if paths.is_within(path, left_out)]
        return self._result

    def _walk(self, folder: str, fd: int) -> None:
        edge = self._edge
        with os.scandir(fd) as scan:
            entries = {entry.name: entry for entry in scan}
        if entries.pop(".git", None):
            self._enter_repository(folder)
        if ".gitignore" in entries:
            with suppress(OSError), open_file(".gitignore", fd) as file:
                edge.ignore.files[folder] = Patterns.from_bytes(file.read(limits.MAX_GIT_FILE_BYTES))
        for name, entry in sorted(entries.items()):
            path, is_folder = paths.join(folder, name), entry.is_dir(follow_symlinks=False)
            if entry.is_symlink() and (rules.why_held(path) or paths.is_within(paths.fold(folder), edge.obeyed)):
                edge.obey([self._root / path])
            if reason := edge.why_left_out(path, is_folder):
                edge.left_out[path] = reason
            elif is_folder:
                self._add_folder(path, fd)
            else:
                self._add_file(path, entry, fd)

    def _add_folder(self, path: str, parent_fd: int) -> None:
        try:
            fd = os.open(paths.split(path)[1], FOLDER_FLAGS, dir_fd=parent_fd)
        except OSError:
            self._edge.left_out[path] = UNREADABLE
            return
        try:
            found = os.fstat(fd)
            self._archive.folder(os.fsencode(path), found.st_mode & 0o777, int(found.st_mtime))
            self._result.folders.add(path)
            self._walk(path, fd)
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
            self._edge.left_out[path] = UNREADABLE
        else:
            with file:
                head = os.pread(file.fileno(), credentials.HEAD_BYTES, 0)
                if reason := self._edge.why_content_left_out(path, head):
                    self._edge.left_out[path] = reason
                    return
                if path.endswith(".lock") and _LOCK.match(head):
                    self._edge.obeyed |= {paths.fold(path), paths.fold(path.removesuffix("lock") + "toml")}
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
        edge, place = self._edge, paths.join(top, ".git")
        edge.histories[top] = None
        try:
            repository = Repository.at(self._root / top)
            edge.obey(repository.obeyed())
            edge.ignore.tops[top] = [("", patterns) for patterns in repository.excludes()]
            self._track(top, (paths.join(top, path) for path in repository.tracked()))
            reason = repository.why_no_history()
        except (MalformedError, OSError) as error:
            reason = str(error)
        if edge.deny_read.verdict(place, True):
            edge.left_out[place] = DENIED
        elif reason:
            self._result.no_history[top] = reason
        else:
            config = gitfiles.guest_config(repository.settings)
            deque(self._archive.file(os.fsencode(f"{place}/config"), 0o644, len(config), 0, [config]), 0)
            for source, part in repository.history():
                self._add_history(source, part, place)
            edge.histories[top] = repository
            self._result.repositories[top] = []
            if repository.has_stash():
                self._note_stash(top, repository)

    def _note_stash(self, top: str, repository: Repository) -> None:
        from envbuild_runtime.workspace.git.objects import stashed_secrets

        def is_secret(path: str, head: bytes) -> bool:
            return self._edge.is_secret(paths.join(top, path), head)

        self._result.stashes[top] = stashed_secrets(repository, is_secret)

    def _add_history(self, source: Folder, part: str, place: str) -> None:
        found = source.stat(part)
        if found is None or paths.is_too_long(part) or part == "refs/stash" or part.endswith(_NOT_HISTORY):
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
        self._edge.obey(repository.obeyed())
        if (inherited := host_rules.inherited_rules(self._root, repository)) is None:
            return
        self._edge.ignore.tops[""] = inherited
        inside = self._root.relative_to(repository.top).as_posix()
        with suppress(MalformedError):
            self._track("", (paths.below(inside, p) for p in repository.tracked() if p.startswith(inside + "/")))
        self._result.no_history[""] = f"it is only a part of the repository in {repository.top}"

    def _track(self, top: str, tracked: Iterable[str]) -> None:
        self._tracked[top] += tracked
        folders = {paths.split(path)[0] for path in self._tracked[top]}
        self._edge.tracked.update(self._tracked[top], folders, chain.from_iterable(map(paths.parents, folders)))
