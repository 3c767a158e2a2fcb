"""Access to the files in a host folder that never follows a symbolic link.

A workspace is untrusted, and a link in it may point anywhere. So each path is opened one name at a time, relative to
the descriptor of the folder before it and with `O_NOFOLLOW`.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from envbuild_runtime.workspace import paths

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class HostFolder:
    """A folder on the host. Every method takes a path relative to `root`, and none follows a link."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def open_folder(self, path: str = "", *, create: bool = False) -> Iterator[int]:
        """Yield a descriptor of the folder `path`. With `create`, missing folders on the way are made.

        Raises `OSError` if any name on the way is a link.
        """
        fd = os.open(self.root, FOLDER_FLAGS)
        try:
            for name in path.split("/") if path else ():
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                        inherit_owner(name, fd, os.fstat(fd))
                inner = os.open(name, FOLDER_FLAGS, dir_fd=fd)
                os.close(fd)
                fd = inner
            yield fd
        finally:
            os.close(fd)

    def stat(self, path: str) -> os.stat_result | None:
        """Return the `lstat` of `path`, or None if it is missing or if a link or a file stands in the way."""
        folder, name = paths.split(path)
        try:
            with self.open_folder(folder) as fd:
                return os.stat(name or ".", dir_fd=fd, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        """Return whether `path` is a real folder, and not a link to one."""
        found = self.stat(path)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def list_names(self, path: str) -> list[str]:
        """Return the sorted names in the folder `path`, or an empty list if it is not a readable folder."""
        with suppress(OSError), self.open_folder(path) as fd:
            return sorted(os.listdir(fd))
        return []

    def link_target(self, path: str) -> str | None:
        """Return the target of the link `path`, or None if it is not a link."""
        folder, name = paths.split(path)
        with suppress(OSError), self.open_folder(folder) as fd:
            return os.readlink(name, dir_fd=fd)
        return None

    def open(self, path: str) -> BinaryIO:
        """Open the regular file `path` for reading. Anything else raises `OSError`."""
        folder, name = paths.split(path)
        with self.open_folder(folder) as fd:
            return open_file(name, fd)

    def read(self, path: str, limit: int) -> bytes:
        """Return the first `limit` bytes of `path`, or no bytes if it is not a readable regular file."""
        with suppress(OSError), self.open(path) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))
        return b""


def open_file(name: str, folder_fd: int) -> BinaryIO:
    """Open a regular file for reading. A link, pipe or device raises `OSError` without being followed or waited for."""
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "not a regular file", name)
    return os.fdopen(fd, "rb")


def inherit_owner(name: str, folder_fd: int, model: os.stat_result) -> None:
    """Give `name` the owner of `model` if this process is root, so that a user's folder gets no files of root's."""
    if os.geteuid() == 0:
        with suppress(OSError):
            os.chown(name, model.st_uid, model.st_gid, dir_fd=folder_fd, follow_symlinks=False)
