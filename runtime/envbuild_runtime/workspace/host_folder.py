"""A host folder, reached one name at a time from an open descriptor, so that no link is ever followed."""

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


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def opened(self, path: str = "", *, create: bool = False) -> Iterator[int]:
        """A descriptor of the folder `path`. A link on the way is an `OSError`."""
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
        """What is at `path` itself; None when there is nothing, or when the way leads through a link or a file."""
        folder, name = paths.split(path)
        try:
            with self.opened(folder) as fd:
                return os.stat(name or ".", dir_fd=fd, follow_symlinks=False)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        found = self.stat(path)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def names(self, path: str) -> list[str]:
        """The names in the folder `path`, or none if it is not one that can be read."""
        with suppress(OSError), self.opened(path) as fd:
            return sorted(os.listdir(fd))
        return []

    def link_target(self, path: str) -> str | None:
        folder, name = paths.split(path)
        with suppress(OSError), self.opened(folder) as fd:
            return os.readlink(name, dir_fd=fd)
        return None

    def open(self, path: str) -> BinaryIO:
        folder, name = paths.split(path)
        with self.opened(folder) as fd:
            return open_file(name, fd)

    def read(self, path: str, limit: int) -> bytes:
        """The first `limit` bytes of a regular file; empty for anything else."""
        with suppress(OSError), self.open(path) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))
        return b""


def open_file(name: str, folder_fd: int) -> BinaryIO:
    """Open a regular file. A link, pipe or device is an `OSError`, and is neither followed nor waited for."""
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "not a regular file", name)
    return os.fdopen(fd, "rb")


def inherit_owner(name: str, folder_fd: int, model: os.stat_result) -> None:
    """What root writes into a user's folder stays that user's."""
    if os.geteuid() == 0:
        with suppress(OSError):
            os.chown(name, model.st_uid, model.st_gid, dir_fd=folder_fd, follow_symlinks=False)
