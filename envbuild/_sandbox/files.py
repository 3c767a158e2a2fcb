"""Reading, writing and listing a guest's files, by running ordinary tools there as the sandbox's user."""

import posixpath
from dataclasses import dataclass
from typing import Literal

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size
from envbuild_core.text import printable
from envbuild_runtime.agent.machine import Machine
from envbuild_runtime.errors import GuestError, OutputLimitError
from envbuild_runtime.running import guest_path

# A path may turn out to be a pipe or a device, which must not block the caller for ever.
_TIMEOUT_SECONDS = 600

_KINDS: dict[str, Literal["file", "dir", "symlink"]] = {"f": "file", "d": "dir", "l": "symlink"}


class GuestFileError(EnvbuildError):
    """Raised when a file in the sandbox cannot be read, written or listed."""


class GuestFileNotFoundError(GuestFileError, FileNotFoundError):
    """Raised when a path does not exist in the sandbox."""


@dataclass(frozen=True)
class FileInfo:
    """One entry of a folder in the sandbox. Its `size` is in bytes."""

    name: str
    kind: Literal["file", "dir", "symlink", "other"]
    size: int


def read_file(machine: Machine, path: str, limit: int) -> bytes:
    """Return a file's content, which may be at most `limit` bytes."""
    return _run_tool(machine, f"read {path}", ["/usr/bin/cat", guest_path(path)], limit=limit)


def write_file(machine: Machine, path: str, data: bytes, limit: int) -> None:
    """Write a file. Its folder is created only if the first attempt shows that it is missing, which saves a command."""
    write = ["/usr/bin/dd", f"of={guest_path(path)}", "bs=1M", "status=none"]
    try:
        _run_tool(machine, f"write {path}", write, data, limit=limit)
    except GuestFileNotFoundError:
        _run_tool(machine, f"write {path}", ["/usr/bin/mkdir", "-p", posixpath.dirname(guest_path(path))], limit=limit)
        _run_tool(machine, f"write {path}", write, data, limit=limit)


def list_files(machine: Machine, path: str, limit: int) -> list[FileInfo]:
    """Return a folder's entries, sorted by name. The listing may be at most `limit` bytes."""
    find = ["/usr/bin/find", guest_path(path) + "/", "-mindepth", "1", "-maxdepth", "1", "-printf", r"%y %s %f\0"]
    listing = _run_tool(machine, f"list {path}", find, limit=limit).decode(errors="surrogateescape")
    try:
        rows = [line.split(" ", 2) for line in listing.split("\0")[:-1]]
        found = [FileInfo(name, _KINDS.get(kind, "other"), int(size)) for kind, size, name in rows]
    except ValueError:
        raise GuestError(f"the guest sent a malformed listing of {path}") from None
    return sorted(found, key=lambda info: info.name)


def _run_tool(machine: Machine, action: str, argv: list[str], data: bytes = b"", *, limit: int) -> bytes:
    """Run a tool with `data` as its input and return its output. If it fails, raise "cannot `action`" and the cause."""
    process = machine.spawn(argv, env={}, cwd="/", timeout=_TIMEOUT_SECONDS)
    try:
        output, errors = process.communicate(data, limit)
    except OutputLimitError:
        raise GuestFileError(f"cannot {action}: it is over the limit of {format_size(limit)}") from None
    if process.wait() == 0:
        return output
    cause = printable(errors[-300:].decode(errors="replace").strip().rpartition(": ")[2])
    kind = GuestFileNotFoundError if cause == "No such file or directory" else GuestFileError
    raise kind(f"cannot {action}: {'it took too long' if process.timed_out else cause}")
