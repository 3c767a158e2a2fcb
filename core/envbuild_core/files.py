"""Reading untrusted files with a bound, and writing files so that a crash leaves the old content or the new."""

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
    """Open an untrusted path. A link, pipe or device is refused without being followed or waited for."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise MalformedError(f"cannot read {path}: {'it is a link' if path.is_symlink() else error.strerror}") from None
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise MalformedError(f"{path} is not a regular file")
    return os.fdopen(fd, "rb")


def read_regular(path: Path, limit: int) -> bytes:
    """The content of an untrusted file of at most `limit` bytes."""
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise MalformedError(f"{path} is over the limit of {limit:,} bytes")
        return file.read(size)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an error. The umask applies to `mode`."""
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
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode) as file:
        file.write(data)


def remove_tree(path: Path) -> None:
    """Remove a file or folder if it exists, read-only folders included."""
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
    """Hold the lock file `path`. The kernel releases it when the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    owner = os.getpid()
    try:
        fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        if os.getpid() == owner:  # A child that was forked meanwhile shares the lock, so closing would not free it.
            fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


class Lease:
    """A claim on an existing file or folder that tells `gc` it is in use. It ends with the process at the latest."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDONLY)
        fcntl.flock(self._fd, fcntl.LOCK_SH)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1


def is_leased(path: Path) -> bool:
    """Whether a live process holds a `Lease` on `path`."""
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
    """Every symbolic link on the way to `path`, and last the place that it leads to.

    Whoever can replace one of these decides what reading `path` gives.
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
