"""The `FileTree` of a folder, or of one file, on this host."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from envbuild_attest.scan.tree import TreeEntry
from envbuild_core.errors import InputError

_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))


class FolderTree:
    """A single file appears under its own name in an otherwise empty root."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        if not (self._path.is_dir() or self._path.is_file()):
            raise InputError(f"{path} is not a folder or a regular file" if path.exists() else f"{path} does not exist")
        if not os.access(self._path, os.R_OK):
            raise InputError(f"cannot read {path}: permission denied")
        self._root = self._path if self._path.is_dir() else self._path.parent

    def entries(self) -> Iterator[TreeEntry]:
        if self._path != self._root:
            yield TreeEntry("/", "dir", 0o755, 0, 0, 0)
        pending = ["/" if self._path == self._root else f"/{self._path.name}"]
        while pending:
            path = pending.pop()
            try:
                entry, names = self._look(path)
            except FileNotFoundError:
                continue
            except OSError:
                entry, names = TreeEntry(path, "other", 0, 0, 0, 0), []
            yield entry
            pending += [os.path.join(path, name) for name in sorted(names, reverse=True)]

    def open(self, path: str) -> BinaryIO:
        return open(os.open(self._root / path[1:], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def _look(self, path: str) -> tuple[TreeEntry, list[str]]:
        real = self._root / path[1:]
        status = real.lstat()
        access = stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid
        if stat.S_ISREG(status.st_mode):
            return TreeEntry(path, "file", *access, status.st_size), []
        if stat.S_ISLNK(status.st_mode):
            return TreeEntry(path, "symlink", *access, status.st_size, os.readlink(real)), []
        if stat.S_ISDIR(status.st_mode) and real not in _KERNEL_FOLDERS:
            return TreeEntry(path, "dir", *access, 0), os.listdir(real)
        return TreeEntry(path, "other", *access, 0), []
