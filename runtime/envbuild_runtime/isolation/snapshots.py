"""Snapshots of a guest that has booted and done nothing else, one file for each image and size of machine.

A file is a line of JSON and then the data of three parts: memory, device state and disk. Pages of zeros are left out.
Each part is copied out, sealed where it can be, and only then hashed. QEMU never sees the stored file.
"""

import errno
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from envbuild_core import __version__, limits
from envbuild_core.digests import canonical_json, digest_bytes, hex_of
from envbuild_core.errors import DigestMismatchError, MalformedError, check_format
from envbuild_core.files import locked, open_regular, replacing
from envbuild_core.home import Home
from envbuild_core.limits import MIB
from envbuild_core.parsing.documents import member, parse_object
from envbuild_runtime.agent import defaults, lockdown
from envbuild_runtime.isolation import host, sealed
from envbuild_runtime.isolation.qemu import command_line

FORMAT = 1
SUFFIX = ".snapshot"

_WHAT = "the snapshot"
_ZEROS = bytes(4096)
_EXTENT_BYTES = 256 << 10
_BATCHES = 16
_CPU_FACTS = ("vendor_id", "cpu family", "model", "stepping", "microcode", "flags")

Extents = list[tuple[int, int]]


def folder(home: Home) -> Path:
    return home.cache / "snapshots"


def lock(home: Home, digest: str) -> AbstractContextManager[None]:
    """Held to make or collect an image's snapshots, so that many first starts at once boot only once."""
    return locked(home.lock_file(f"snapshots-{hex_of(digest)[:1]}"))


def new_disk(home: Home, size: int) -> BinaryIO:
    """A sparse file with no name, which is gone when its last user is."""
    home.temporary.mkdir(exist_ok=True)
    file = tempfile.TemporaryFile(dir=home.temporary, buffering=0)  # noqa: SIM115
    file.truncate(size)
    return file


class _SharedMemory:
    """The sealed memories in use. Machines from one snapshot map the same one, so an idle machine costs little."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, BinaryIO] = {}
        self._users: list[str] = []

    def borrow(self, stack: ExitStack, source: int, part: "_Part") -> BinaryIO:
        with self._lock:
            if part.digest not in self._files:
                self._files[part.digest] = part.load(source, sealed.memory_file("memory", part.size), seal=True)
            self._users.append(part.digest)
            stack.callback(self._give_back, part.digest)
            return self._files[part.digest]

    def _give_back(self, digest: str) -> None:
        with self._lock:
            self._users.remove(digest)
            if digest not in self._users:
                self._files.pop(digest).close()


_MEMORIES = _SharedMemory()


class Snapshot:
    """The place of the snapshot for one image and plan, whether or not there is one."""

    def __init__(self, home: Home, digest: str, plan: command_line.Plan) -> None:
        name = f"{plan.accelerator}-{plan.resources.cpus}-{plan.memory // MIB}-{plan.disk // MIB}"
        self.path = folder(home) / hex_of(digest) / (name + SUFFIX)
        self.key = _key(digest, plan)
        self._home, self._plan = home, plan

    def save(self, memory: BinaryIO, state: BinaryIO, disk: BinaryIO) -> None:
        files = {"memory": memory.fileno(), "state": state.fileno(), "disk": disk.fileno()}
        parts = {name: (os.fstat(fd).st_size, list(_extents(fd))) for name, fd in files.items()}
        header = {"format": FORMAT, "key": self.key} | {
            name: {"size": size, "extents": extents, "digest": _digest(files[name], size, extents)}
            for name, (size, extents) in parts.items()
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path, 0o600) as file:
            file.write(canonical_json(header) + b"\n")
            for name, (_, extents) in parts.items():
                for offset, length in extents:
                    file.write(os.pread(files[name], length, offset))

    def load(self, stack: ExitStack) -> tuple[BinaryIO, BinaryIO, BinaryIO] | None:
        """Checked copies of memory, state and disk, which `stack` closes. None if there is no snapshot for the plan."""
        if not self.path.exists():
            return None
        with open_regular(self.path) as file:
            header = parse_object(file.readline(limits.MAX_SNAPSHOT_HEADER_BYTES), _WHAT)
            if header.get("key") != self.key:
                return None
            check_format(_WHAT, header.get("format"), FORMAT)
            memory = _Part(header, "memory", file.tell(), self._plan.memory)
            state = _Part(header, "state", memory.end, self._plan.memory)
            disk = _Part(header, "disk", state.end, self._plan.disk)
            with suppress(OSError):
                os.utime(file.fileno())  # tells `gc` that it is in use
            return (
                _MEMORIES.borrow(stack, file.fileno(), memory),
                stack.enter_context(state.load(file.fileno(), sealed.memory_file("state", state.size), seal=True)),
                stack.enter_context(disk.load(file.fileno(), new_disk(self._home, disk.size), seal=False)),
            )

    def drop(self) -> None:
        with suppress(OSError):
            self.path.unlink()


class _Part:
    """One part's entry in a header. Its data lies from `start` to `end` in the file."""

    def __init__(self, header: dict[str, Any], name: str, start: int, largest: int) -> None:
        entry = member(header, name, dict, _WHAT)
        self.name, self.start, self.end = name, start, start
        self.size, self.digest = member(entry, "size", int, _WHAT), member(entry, "digest", str, _WHAT)
        self.extents: Extents = []
        reached = 0
        for extent in member(entry, "extents", list, _WHAT):
            match extent:
                case [int(offset), int(length)] if offset >= reached and 0 < length <= _EXTENT_BYTES:
                    self.extents.append((offset, length))
                    reached = offset + length
                    self.end += length
                case _:
                    raise MalformedError(f"{_WHAT} has an invalid extent")
        if not reached <= self.size <= largest:
            raise MalformedError(f"{_WHAT} gives its {name} an invalid size")

    def load(self, source: int, target: BinaryIO, *, seal: bool) -> BinaryIO:
        """Fill and check `target`, which is closed on failure."""
        with ExitStack() as stack:
            stack.enter_context(target)
            position = self.start
            for offset, length in self.extents:
                target.seek(offset)
                sealed.copy(source, position, length, target.fileno())
                position += length
            target.seek(0)
            if seal:
                sealed.seal(target)
            if _digest(target.fileno(), self.size, self.extents) != self.digest:
                raise DigestMismatchError(f"{_WHAT}'s {self.name} is damaged")
            stack.pop_all()
            return target


def _key(digest: str, plan: command_line.Plan) -> str:
    """All that a snapshot depends on. QEMU's file stands for its version, and also tells two builds of one apart."""
    program = host.program(host.QEMU)
    status = program.stat()
    facts = {
        "format": FORMAT,
        "image": digest,
        "envbuild": __version__,
        "qemu": [str(program), status.st_size, status.st_mtime_ns],
        "arguments": command_line.arguments(plan, command_line.Descriptors(0, 0, 0, 0, 0, (0, 0), 0)),
        "disk": plan.disk,
        "lockdown": [lockdown.settings(0), lockdown.seccomp_filter().hex()],
        "defaults": defaults.script(),
        "cpu": [host.cpu().get(fact) for fact in _CPU_FACTS],
        "kernel": os.uname().release,
    }
    return digest_bytes(canonical_json(facts))


def _digest(fd: int, size: int, extents: Extents) -> str:
    def batch(some: Extents) -> str:
        digest = hashlib.sha256()
        for offset, length in some:
            digest.update(os.pread(fd, length, offset))
        return digest.hexdigest()

    step = max(len(extents) // _BATCHES, 64)
    batches = [extents[at : at + step] for at in range(0, len(extents), step)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return digest_bytes(canonical_json([size, extents, list(pool.map(batch, batches))]))


def _extents(fd: int) -> Iterator[tuple[int, int]]:
    """The runs of pages that are not all zeros, none longer than `_EXTENT_BYTES`."""
    page, position = len(_ZEROS), 0
    while True:
        try:
            position = os.lseek(fd, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        data = os.pread(fd, min(os.lseek(fd, position, os.SEEK_HOLE) - position, _EXTENT_BYTES), position)
        start = 0
        for at in range(0, len(data), page):
            if data.startswith(_ZEROS, at):
                if start < at:
                    yield position + start, at - start
                start = at + page
        if start < len(data):
            yield position + start, len(data) - start
        position += len(data)
