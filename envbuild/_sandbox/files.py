"""Reading, writing and listing a guest's files, with the rights of the sandbox's user."""

import posixpath
from dataclasses import dataclass
from typing import Literal

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size
from envbuild_core.text import printable
from envbuild_runtime.agent.machine import Machine
from envbuild_runtime.errors import GuestError, OutputLimitError

WORKSPACE = "/workspace"
_SECONDS = 600  # a pipe or a device in a file's place must not block the caller for ever

_KINDS: dict[str, Literal["file", "dir", "symlink"]] = {"f": "file", "d": "dir", "l": "symlink"}


class GuestFileError(EnvbuildError):
    """A file in the sandbox cannot be read or written."""


class GuestFileNotFoundError(GuestFileError, FileNotFoundError):
    pass


@dataclass(frozen=True)
class FileInfo:
    name: str
    kind: Literal["file", "dir", "symlink", "other"]
    size: int


def read_file(machine: Machine, path: str, limit: int) -> bytes:
    return _call(machine, f"read {path}", ["/usr/bin/cat", absolute(path)], limit=limit)


def write_file(machine: Machine, path: str, data: bytes, limit: int) -> None:
    write = ["/usr/bin/dd", f"of={absolute(path)}", "bs=1M", "status=none"]
    try:
        _call(machine, f"write {path}", write, data, limit=limit)
    except GuestFileNotFoundError:
        _call(machine, f"write {path}", ["/usr/bin/mkdir", "-p", posixpath.dirname(absolute(path))], limit=limit)
        _call(machine, f"write {path}", write, data, limit=limit)


def list_files(machine: Machine, path: str, limit: int) -> list[FileInfo]:
    find = ["/usr/bin/find", absolute(path) + "/", "-mindepth", "1", "-maxdepth", "1", "-printf", r"%y %s %f\0"]
    listing = _call(machine, f"list {path}", find, limit=limit).decode(errors="surrogateescape")
    try:
        rows = [line.split(" ", 2) for line in listing.split("\0")[:-1]]
        found = [FileInfo(name, _KINDS.get(kind, "other"), int(size)) for kind, size, name in rows]
    except ValueError:
        raise GuestError(f"the guest sent a malformed listing of {path}") from None
    return sorted(found, key=lambda info: info.name)


def absolute(path: str) -> str:
    return posixpath.join(WORKSPACE, path)


def _call(machine: Machine, action: str, argv: list[str], data: bytes = b"", *, limit: int) -> bytes:
    process = machine.spawn(argv, env={}, cwd="/", timeout=_SECONDS)
    try:
        output, errors = process.communicate(data, limit)
    except OutputLimitError:
        raise GuestFileError(f"cannot {action}: it is over the limit of {format_size(limit)}") from None
    if process.wait() == 0:
        return output
    cause = printable(errors[-300:].decode(errors="replace").strip().rpartition(": ")[2])
    kind = GuestFileNotFoundError if cause == "No such file or directory" else GuestFileError
    raise kind(f"cannot {action}: {'it took too long' if process.timed_out else cause}")
