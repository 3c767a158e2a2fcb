"""Runs the files in `scripts/` in a guest, and reads their answers. Every answer is untrusted and bounded."""

import os
import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, MalformedError
from envbuild_core.guest_layout import INSPECTOR_ID, USER_ID
from envbuild_core.parsing.units import format_size
from envbuild_core.text import printable
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import PIECE_BYTES, Content, Span, Version

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Machine, Process

T = TypeVar("T")

WORKSPACE = "/workspace"

_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/home/sandbox", "LC_ALL": "C"}
_ENTRY = re.compile(rb"(([a-zA-Z]) ([0-9]{1,19}) [-0-9. ]{1,120})\0([^\0]*)\0")
_IDENTITY = re.compile(rb". [0-9]+ [0-9]+ ([0-9]+) \S+ ([0-9]+)\.([0-9]{9})")
_MOST_COMPLAINT_BYTES = 64 * 1024


class TransferError(EnvbuildError):
    """One of envbuild's own commands failed in the guest."""


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    kind: str
    """`f`, `l`, `d`, or another of find's letters."""
    size: int
    stamp: bytes
    """Differs whenever the file does."""

    @property
    def identity(self) -> tuple[int, int]:
        """The file's inode, and a time in nanoseconds by which it existed. Zeros if the guest's stamp lacks them."""
        match = _IDENTITY.match(self.stamp)
        return (int(match[1]), int(match[2]) * 10**9 + int(match[3])) if match else (0, 0)


@dataclass(frozen=True)
class Commits:
    """The commits that were made in the guest, as the guest describes them."""

    count: int
    refs: tuple[str, ...]
    bundle: Span


class Guest:
    """One guest's workspace, as far as one command at a time can reach it."""

    def __init__(self, machine: "Machine", content: Content) -> None:
        self.machine = machine
        self._content = content
        self._received = 0
        self._counting = threading.Lock()

    @property
    def allowance(self) -> int:
        """How much more the guest may send. Only what the host still holds counts against it."""
        return limits.MAX_RETURNED_BYTES - self._received + self._content.freed

    def unpack(self, write: Callable[[BinaryIO], T]) -> tuple[T, bytes]:
        """Unpack the archive that `write` writes. Gives what that returned, and the listing afterwards."""
        argv = _shell(["unpack.sh", "list_files.sh"], str(limits.MAX_PATH_DEPTH + 1))
        with self._running("copy the workspace in", argv) as (stdin, stdout):
            result = write(stdin)
            stdin.close()
            return result, _read_listing(stdout)

    def ask(self, task: str, script: str, *arguments: str, request: bytes = b"") -> bytes:
        """What one of the scripts prints when it is given `request` on stdin. Python's may read any file."""
        is_python = script.endswith(".py")
        argv = python_command(script) if is_python else _shell([script], *arguments)
        with self._running(task, argv, inspect=is_python) as (stdin, stdout):
            stdin.write(request)
            stdin.close()
            return _read_listing(stdout)

    def listing(self) -> bytes:
        argv = _shell(["list_files.sh"], str(limits.MAX_PATH_DEPTH + 1))
        with self._running("list the workspace", argv, inspect=True) as (stdin, stdout):
            stdin.close()
            return _read_listing(stdout)

    def fetch(self, files: Sequence[Entry]) -> list[Version | None]:
        """Each of these files as it is now; None for one that has gone."""
        if not files:
            return []
        with self._running("read the changed files", python_command("fetch.py"), inspect=True) as (stdin, stdout):
            stdin.write(fields(entry.path for entry in files) + b"\0")
            stdin.close()
            return [self.receive(stdout, entry.size) for entry in files]

    def pack(self, revisions: bytes, header: bytes) -> Span:
        """`header`, followed by git's pack of the commits that `revisions` describes."""
        with self._running("bundle the commits", _shell(["pack_commits.sh"])) as (stdin, stdout):
            stdin.write(revisions)
            stdin.close()
            span = self._keep(chain([header], iter(lambda: stdout.read(PIECE_BYTES), b"")), 0)
        if self._content.read(span, len(header) + 4) != header + b"PACK":
            raise MalformedError("the guest sent something that is not a git bundle")
        return span

    def receive(self, stream: BinaryIO, expected: int) -> Version | None:
        """One file as fetch.py sends it. Raises `EOFError` if it is cut short."""

        def pieces() -> Iterator[bytes]:
            while size := int.from_bytes(read_exactly(stream, 4)):
                if size > PIECE_BYTES:
                    raise MalformedError("the guest sent an oversized piece of a file")
                yield read_exactly(stream, size)

        kind, mode = struct.unpack(">cH", read_exactly(stream, 3))
        if kind not in b"fl-":
            raise MalformedError("the guest sent something that is not a file")
        span = self._keep(pieces(), expected)
        return None if kind == b"-" else Version(span, 0o777 if kind == b"l" else mode & 0o777, kind == b"l")

    def spawn(self, argv: list[str], *, inspect: bool, timeout: float | None) -> "Process":
        """Start a helper. One that may read any file runs as another user, whom the sandbox's commands cannot kill."""
        user = INSPECTOR_ID if inspect else USER_ID
        return self.machine.spawn(argv, env=_ENV, cwd=WORKSPACE, timeout=timeout, inspect=inspect, user=user)

    def _keep(self, pieces: Iterable[bytes], expected: int) -> Span:
        span = self._content.add(self._counted(pieces), expected)
        self._content.free_when_unused(span)
        return span

    def _counted(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if len(piece) > self.allowance:
                raise MalformedError(f"the guest sent more than the limit of {format_size(limits.MAX_RETURNED_BYTES)}")
            with self._counting:
                self._received += len(piece)
            yield piece

    @contextmanager
    def _running(self, task: str, argv: list[str], *, inspect: bool = False) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        process = self.spawn(argv, inspect=inspect, timeout=limits.MAX_TRANSFER_SECONDS)
        complaint = bytearray()

        def listen() -> None:
            with suppress(OSError, ValueError, EnvbuildError):
                complaint.extend(process.stderr.read(_MOST_COMPLAINT_BYTES))
                if len(complaint) == _MOST_COMPLAINT_BYTES:
                    process.kill()

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            try:
                yield cast(BinaryIO, process.stdin), cast(BinaryIO, process.stdout)
                cut_short = False
            except (BrokenPipeError, EOFError):
                cut_short = True
            if process.stdout.read(1):
                raise MalformedError(f"the guest said more than it was asked when told to {task}")
            status = process.wait()
        except BaseException:
            with suppress(EnvbuildError):
                process.kill()
            raise
        listener.join()
        if status or cut_short:
            said = complaint.decode(errors="replace").strip().partition("\n")[0][:300]
            hint = "give the sandbox more with --disk, or leave files out with --deny-read"
            raise TransferError(
                f"cannot {task}: {printable(said) or f'the guest stopped short, with status {status}'}",
                hint=hint if b"No space left" in complaint or b"Wrote only" in complaint else None,
            )


def entries(listing: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(listing):
        match = _ENTRY.match(listing, at)
        if not match:
            raise MalformedError("the guest's list of the workspace is malformed")
        path = paths.check_path(os.fsdecode(match[4]), "the guest")
        yield Entry(path, match[2].decode(), int(match[3]), match[1])
        at = match.end()


def _read_listing(stream: BinaryIO) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(PIECE_BYTES):
        pieces.append(piece)
        size += len(piece)
        if size > limits.MAX_LISTING_BYTES:
            raise MalformedError(
                f"the guest's list of the workspace is over the limit of {format_size(limits.MAX_LISTING_BYTES)}"
            )
    return b"".join(pieces)


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise EOFError
    return data


def fields(texts: Iterable[str]) -> bytes:
    """Paths or other texts as the scripts read them, each with a NUL after it."""
    return b"".join(os.fsencode(text) + b"\0" for text in texts)


def python_command(script: str) -> list[str]:
    return ["/usr/bin/python3", "-I", "-S", "-c", _source(script)]


def _shell(scripts: Sequence[str], *arguments: str) -> list[str]:
    return ["/bin/sh", "-c", "".join(map(_source, scripts)), "envbuild", *arguments]


def _source(name: str) -> str:
    return (Path(__file__).with_name("scripts") / name).read_text()
