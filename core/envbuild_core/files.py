"""File operations that are safe against untrusted paths, crashes and other envbuild processes."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from envbuild_core import limits
from envbuild_core.errors import MalformedError


def open_regular(path: Path) -> BinaryIO:
    """Open an untrusted path for reading, and raise `MalformedError` unless it is a regular file.

    A symbolic link in the last component is not followed, and a pipe or device cannot make the call block.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        problem = "it is a link" if path.is_symlink() else error.strerror
        raise MalformedError(f"cannot read {path}: {problem}") from None
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise MalformedError(f"{path} is not a regular file")
    return os.fdopen(fd, "rb")


def read_regular(path: Path, limit: int) -> bytes:
    """Return the content of an untrusted regular file, or raise `MalformedError` if it is over `limit` bytes."""
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise MalformedError(f"{path} is over the limit of {limit:,} bytes")
        return file.read(size)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` when the block ends without an error.

    After a crash, `path` has either its old content or its new content. The umask applies to `mode`.
    """
    temporary = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Atomically replace the content of `path` with `data`, creating its folder if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode) as file:
        file.write(data)


def remove_tree(path: Path) -> None:
    """Remove a file or folder if it exists, even if it contains read-only folders."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, _, _ in os.walk(path):
            os.chmod(folder, 0o700)
        shutil.rmtree(path)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock on the file `path` during the block, waiting for it if necessary.

    The lock is exclusive unless `shared` is true. The kernel releases it if the process dies.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    owner = os.getpid()
    try:
        fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        # A child that was forked during the block shares the lock, so closing the descriptor would not release it.
        # The process that took the lock therefore unlocks it, and a child must not.
        if os.getpid() == owner:
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


class Lease:
    """A claim on an existing file or folder that tells `gc` that it is in use.

    It is a shared `flock`, so it ends when it is closed or when the process dies.
    """

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDONLY)
        fcntl.flock(self._fd, fcntl.LOCK_SH)

    def close(self) -> None:
        """Give up the claim. Closing it again does nothing."""
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1


def is_leased(path: Path) -> bool:
    """Return whether a live process holds a `Lease` on `path`."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def links_and_target(path: Path) -> list[Path]:
    """Return every symbolic link that resolving `path` follows, and then the path that it resolves to.

    Whoever can replace any one of these controls what is read from `path`.
    """
    links: list[Path] = []
    here, names = Path("/"), list(path.absolute().parts)
    while names and len(links) <= limits.MAX_LINK_HOPS:
        name = names.pop(0)
        here = here.parent if name == ".." else here / name
        if os.path.islink(here):
            links.append(here)
            here, names = here.parent, [*here.readlink().parts, *names]
    return [*links, here]
