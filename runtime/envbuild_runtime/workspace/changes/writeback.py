"""Writes changes into the host's folder, all or nothing.

Every new file is first staged, which means written in full under a temporary name. Only then is anything renamed or
removed. A full disk therefore changes nothing, and if a later step fails, the steps before it are undone. After a
crash, each file is either the old one or the new one. A file that is already the new one counts as done, so the next
run finishes the job.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from envbuild_core.errors import EnvbuildError
from envbuild_core.text import count
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import FileChange, FileVersion
from envbuild_runtime.workspace.host_folder import HostFolder, inherit_owner


class ConflictError(EnvbuildError):
    """Raised by `Changes.apply` when the host has changed files that the sandbox changed too.

    Nothing has been written. `paths` lists those files. Apply again with `skip_conflicts=True` to write the others, or
    merge `Changes.patch` by hand.
    """

    def __init__(self, conflicts: Sequence[str], hint: str | None = None) -> None:
        changed = count(len(conflicts), "file")
        super().__init__(
            f"the host changed {changed} since the sandbox got them: {paths.format_list(conflicts)}", hint=hint
        )
        self.paths = tuple(conflicts)
        """The conflicting paths, relative to the workspace."""


@dataclass
class WritePlan:
    """The changes of one `apply`, sorted by what has to be done for each."""

    done: list[str] = field(default_factory=list)
    """The paths that are already as the sandbox left them."""
    conflicts: list[str] = field(default_factory=list)
    """The paths at which the host has neither the old version nor the new one."""
    removals: list[FileChange] = field(default_factory=list)
    writes: list[FileChange] = field(default_factory=list)
    found: dict[str, os.stat_result | None] = field(default_factory=dict)
    """The status of each path when the plan was made, or None if nothing was there."""


class HostWriter:
    """Plans and performs the writes of one save. The caller has already applied the rules in `edge/`."""

    def __init__(self, host: HostFolder, content: ContentStore, changes_id: str) -> None:
        self._host = host
        self._content = content
        self._id = changes_id
        self._made_folders: set[str] = set()
        """The folders that have been made for new files."""

    def plan(self, changes: Iterable[FileChange]) -> WritePlan:
        """Compare each change with what the host has now, without writing anything.

        Deletions are considered first, because they can make room for new files.
        """
        plan = WritePlan()
        removed: set[str] = set()
        for change in sorted(changes, key=lambda change: change.new is not None):
            path = change.path
            found = plan.found[path] = self._host.stat(path)
            is_folder = found is not None and stat.S_ISDIR(found.st_mode)
            new = change.written
            if self._matches(path, found, new) or (new is None and is_folder):
                plan.done.append(path)
            elif new is None and self._matches(path, found, change.old):
                plan.removals.append(change)
                removed.add(path)
            elif self._may_write(change, found, removed):
                plan.writes.append(change)
            else:
                plan.conflicts.append(path)
        plan.conflicts.sort()
        return plan

    def write(self, plan: WritePlan, removed_folders: Sequence[str]) -> None:
        """Carry out `plan`, undoing it on any failure, and then remove those of `removed_folders` that are empty.

        Raises `ConflictError` if a file has changed since the plan was made.
        """
        self._check_writable(plan.removals + plan.writes)
        begun: list[FileChange] = []
        try:
            staged = [self._stage(change.path, change.written, plan.found[change.path]) for change in plan.writes]
            for change in plan.removals + plan.writes:
                self._check_unchanged(change.path, plan.found[change.path])
            for change in plan.removals:
                self._unlink(change.path)
                begun.append(change)
            for change, place in zip(plan.writes, staged, strict=True):
                self._move_into_place(change.path, place, plan.found[change.path])
                begun.append(change)
        except BaseException:
            self.remove_temporary_files(plan.writes)
            for change in reversed(begun):
                with suppress(OSError):
                    self._undo(change, plan.found[change.path])
            for folder in sorted(self._made_folders, reverse=True):
                with suppress(OSError):
                    self._remove_folder(folder)
            raise
        for folder in sorted(removed_folders, reverse=True):
            if not paths.is_in_git(folder):
                with suppress(OSError):
                    self._remove_folder(folder)
        touched = {folder for change in plan.removals + plan.writes for folder in paths.parents(change.path)}
        for folder in touched:
            with suppress(OSError), self._host.open_folder(folder) as fd:
                os.fsync(fd)

    def remove_temporary_files(self, changes: Iterable[FileChange]) -> None:
        """Remove the staged files that an unfinished attempt to write `changes` left."""
        for folder in {folder for change in changes for folder in paths.parents(change.path)}:
            for name in self._host.list_names(folder):
                if name.startswith(f".envbuild-{self._id}-"):
                    with suppress(OSError), self._host.open_folder(folder) as fd:
                        os.unlink(name, dir_fd=fd)

    def _check_writable(self, changes: Iterable[FileChange]) -> None:
        """Raise if a folder that has to change is read-only, before anything has been written."""
        for folder in sorted({self._nearest_folder(change.path) for change in changes}):
            if not os.access(self._host.root / folder, os.W_OK | os.X_OK):
                raise OSError(
                    errno.EACCES, "the folder is read-only, so nothing was written", str(self._host.root / folder)
                )

    def _nearest_folder(self, path: str) -> str:
        return next(folder for folder in paths.parents(path) if self._host.is_folder(folder))

    def _undo(self, change: FileChange, found: os.stat_result | None) -> None:
        if change.old is None:
            self._unlink(change.path)
        else:
            self._move_into_place(
                change.path, self._stage(change.path, change.old, found), self._host.stat(change.path)
            )

    def _unlink(self, path: str) -> None:
        folder, name = paths.split(path)
        with self._host.open_folder(folder) as fd, self._errors_naming(path):
            os.unlink(name, dir_fd=fd)

    @contextmanager
    def _errors_naming(self, path: str) -> Iterator[None]:
        """Make an `OSError` name the whole path, and not only the last name, which the system call was given."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._host.root / path)) from None

    def _matches(self, path: str, found: os.stat_result | None, version: FileVersion | None) -> bool:
        """Return whether the host's `path`, whose status is `found`, is exactly `version`. None stands for no file."""
        if found is None or version is None:
            return found is None and version is None
        if found.st_size != version.span.size:
            return False
        if version.is_link:
            return self._host.link_target(path) == os.fsdecode(self._content.read(version.span))
        if not stat.S_ISREG(found.st_mode) or found.st_mode & 0o777 != version.mode:
            return False
        with suppress(OSError), self._host.open(path) as file:
            return all(file.read(len(piece)) == piece for piece in self._content.pieces(version.span))
        return False

    def _may_write(self, change: FileChange, found: os.stat_result | None, removed: set[str]) -> bool:
        """Return whether writing `change` would overwrite nothing but the version that the sandbox started from."""
        if change.old is None:
            return self._has_room(change.path, found, removed)
        return self._matches(change.path, found, change.old)

    def _has_room(self, path: str, found: os.stat_result | None, removed: set[str]) -> bool:
        """Return whether nothing will be in the way of a new file once the paths in `removed` are deleted."""
        if found is not None:
            return self._will_be_empty(path, removed)
        for folder in paths.parents(path):
            if (above := self._host.stat(folder)) is not None:
                return stat.S_ISDIR(above.st_mode) or folder in removed
        return False

    def _will_be_empty(self, path: str, removed: set[str]) -> bool:
        """Return whether `path` is a folder that will hold only empty folders once `removed` is deleted."""
        inside = (paths.join(path, name) for name in self._host.list_names(path))
        if paths.is_too_long(path) or not self._host.is_folder(path):
            return False
        return all(each in removed or self._will_be_empty(each, removed) for each in inside)

    def _temporary_name(self, path: str) -> str:
        return f".envbuild-{self._id}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.tmp"

    def _stage(self, path: str, new: FileVersion | None, found: os.stat_result | None) -> str:
        """Write `new` under a temporary name in the nearest existing folder above `path`, and return that folder."""
        assert new
        name, place = self._temporary_name(path), self._nearest_folder(path)
        with self._errors_naming(path), self._host.open_folder(place) as fd:
            if new.is_link:
                os.symlink(self._content.read(new.span), name, dir_fd=fd)
            else:
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb") as file:
                    file.writelines(self._content.pieces(new.span))
                    file.flush()
                    os.fchmod(file.fileno(), new.mode)
                    os.fsync(file.fileno())
            inherit_owner(name, fd, found or os.fstat(fd))
        return place

    def _check_unchanged(self, path: str, before: os.stat_result | None) -> None:
        if _fingerprint(self._host.stat(path)) != _fingerprint(before):
            raise ConflictError([path], hint="nothing was written; run this again")

    def _move_into_place(self, path: str, place: str, found: os.stat_result | None) -> None:
        """Rename the file that was staged in the folder `place` to `path`, making any missing folders."""
        folder, name = paths.split(path)
        if found and stat.S_ISDIR(found.st_mode):
            self._remove_empty_tree(path)
        self._made_folders.update(parent for parent in paths.parents(path) if len(parent) > len(place))
        with (
            self._errors_naming(path),
            self._host.open_folder(place) as source,
            self._host.open_folder(folder, create=True) as target,
        ):
            os.rename(self._temporary_name(path), name, src_dir_fd=source, dst_dir_fd=target)

    def _remove_empty_tree(self, path: str) -> None:
        for name in self._host.list_names(path):
            self._remove_empty_tree(paths.join(path, name))
        self._remove_folder(path)

    def _remove_folder(self, path: str) -> None:
        folder, name = paths.split(path)
        with self._host.open_folder(folder) as fd:
            os.rmdir(name, dir_fd=fd)


def _fingerprint(found: os.stat_result | None) -> tuple[int, ...] | None:
    """Return the parts of a status that show a change. A folder's times are omitted, since staging alters them."""
    if found is None:
        return None
    times = () if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return (found.st_ino, found.st_mode, *times)
