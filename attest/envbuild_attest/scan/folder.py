"""Presents a folder or a single file on this host to the scanner, for `envbuild scan`."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from envbuild_attest.scan.tree import TreeEntry
from envbuild_core.errors import InputError

# These hold no stored files, so a scan of the host's root does not enter them.
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))


class FolderTree:
    """The `FileTree` of a folder or a file on this host.

    A folder becomes the tree's root. A single file appears under its own name in an otherwise empty root.
    """

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        if not (self._path.is_dir() or self._path.is_file()):
            problem = "is not a folder or a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}")
        if not os.access(self._path, os.R_OK):
            raise InputError(f"cannot read {path}: permission denied")
        self._root = self._path if self._path.is_dir() else self._path.parent

    def entries(self) -> Iterator[TreeEntry]:
        """Yield every entry, depth first and in order of name.

        A path that disappears during the scan is left out, and one that cannot be inspected has the kind `other`.
        """
        if self._path == self._root:
            pending = ["/"]
        else:
            yield TreeEntry("/", "dir", 0o755, 0, 0, 0)
            pending = [f"/{self._path.name}"]
        while pending:
            path = pending.pop()
            try:
                entry, names = self._inspect(path)
            except FileNotFoundError:
                continue
            except OSError:
                entry, names = TreeEntry(path, "other", 0, 0, 0, 0), []
            yield entry
            pending += [os.path.join(path, name) for name in sorted(names, reverse=True)]

    def open(self, path: str) -> BinaryIO:
        """Open a regular file. If it has since become a link or a pipe, this neither follows it nor blocks."""
        return open(os.open(self._root / path[1:], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def _inspect(self, path: str) -> tuple[TreeEntry, list[str]]:
        """Return the entry at `path`, and the names in it if it is a folder."""
        host_path = self._root / path[1:]
        status = host_path.lstat()
        access = stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid
        if stat.S_ISREG(status.st_mode):
            return TreeEntry(path, "file", *access, status.st_size), []
        if stat.S_ISLNK(status.st_mode):
            return TreeEntry(path, "symlink", *access, status.st_size, os.readlink(host_path)), []
        if stat.S_ISDIR(status.st_mode) and host_path not in _KERNEL_FOLDERS:
            return TreeEntry(path, "dir", *access, 0), os.listdir(host_path)
        return TreeEntry(path, "other", *access, 0), []
