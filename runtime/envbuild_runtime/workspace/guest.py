"""Runs the files in `scripts/` in a guest, and reads their answers. Every answer is untrusted and bounded."""

import os
import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, MalformedError
from envbuild_core.text import printable
from envbuild_core.units import format_size
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content import PIECE_BYTES, Content, Span, Version

if TYPE_CHECKING:
    from envbuild_runtime.machine import Machine

T = TypeVar("T")

WORKSPACE = "/workspace"

_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/home/sandbox", "LC_ALL": "C"}
_ENTRY = re.compile(rb"(([a-zA-Z]) ([0-9]{1,19}) [-0-9. ]{1,120})\0([^\0]*)\0")
_BUNDLE = re.compile(
    rb"# v[23] git bundle\n(?:@[ -~]*\n)*(?:-[0-9a-f]{40,64}(?: [^\n]*)?\n)*((?:[0-9a-f]{40,64} [^\0- ]+\n)+)\nPACK"
)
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


@dataclass(frozen=True)
class Commits:
    """The commits that were made in the guest, as the guest describes them."""

    count: int
    refs: tuple[str, ...]
    bundle: Span


class Guest:
    def __init__(self, machine: "Machine", content: Content) -> None:
        self.machine = machine
        self._content = content
        self.allowance = limits.MAX_RETURNED_BYTES
        """How much more the guest may send into the content."""

    def unpack(self, write: Callable[[BinaryIO], T]) -> tuple[T, bytes]:
        """Unpack the archive that `write` writes. Gives what that returned, and the listing afterwards."""
        argv = _shell("unpack.sh", "list.sh", argument=str(limits.MAX_PATH_DEPTH + 1))
        with self._running("copy the workspace in", argv) as (stdin, stdout):
            result = write(stdin)
            stdin.close()
            return result, _read_listing(stdout)

    def hide(self, repository: str, tracked: Iterable[str]) -> None:
        with self._running("mark the files that were left out", _shell("hide.sh", argument=repository)) as (stdin, _):
            _send_names(stdin, tracked)

    def listing(self) -> bytes:
        argv = _shell("list.sh", argument=str(limits.MAX_PATH_DEPTH + 1))
        with self._running("list the workspace", argv, inspect=True) as (stdin, stdout):
            stdin.close()
            return _read_listing(stdout)

    def fetch(self, names: Sequence[str]) -> list[Version | None]:
        """Each of these files as it is now; None for one that has gone."""
        if not names:
            return []
        argv = ["/usr/bin/python3", "-I", "-S", "-c", _source("fetch.py")]
        with self._running("read the changed files", argv, inspect=True) as (stdin, stdout):
            _send_names(stdin, names)
            return [self._receive(stdout) for _ in names]

    def commits(self) -> Commits | None:
        with self._running("bundle the commits", _shell("bundle.sh")) as (stdin, stdout):
            stdin.close()
            line = stdout.readline(12)
            span = self._content.add(self._counted(iter(lambda: stdout.read(PIECE_BYTES), b"")))
        if line == b"0\n":
            return None
        header = _BUNDLE.match(self._content.read(span, PIECE_BYTES))
        if not header or not line.strip().isdigit():
            raise MalformedError("the guest sent something that is not a git bundle")
        return Commits(int(line), tuple(os.fsdecode(name) for name in header[1].split()[1::2]), span)

    def _receive(self, stream: BinaryIO) -> Version | None:
        def pieces() -> Iterator[bytes]:
            while size := int.from_bytes(_read_exactly(stream, 4)):
                if size > PIECE_BYTES:
                    raise MalformedError("the guest sent an oversized piece of a file")
                yield _read_exactly(stream, size)

        kind, mode = struct.unpack(">cH", _read_exactly(stream, 3))
        if kind not in b"fl-":
            raise MalformedError("the guest sent something that is not a file")
        span = self._content.add(self._counted(pieces()))
        return None if kind == b"-" else Version(span, 0o777 if kind == b"l" else mode & 0o777, kind == b"l")

    def _counted(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if len(piece) > self.allowance:
                raise MalformedError(f"the guest sent more than the limit of {format_size(limits.MAX_RETURNED_BYTES)}")
            self.allowance -= len(piece)
            yield piece

    @contextmanager
    def _running(self, task: str, argv: list[str], *, inspect: bool = False) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        process = self.machine.spawn(
            argv, env=_ENV, cwd=WORKSPACE, timeout=limits.MAX_TRANSFER_SECONDS, inspect=inspect
        )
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


def _read_exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise EOFError
    return data


def _send_names(stream: BinaryIO, names: Iterable[str]) -> None:
    stream.write(b"".join(os.fsencode(name) + b"\0" for name in names))
    stream.close()


def _shell(*scripts: str, argument: str = "") -> list[str]:
    return ["/bin/sh", "-c", "".join(map(_source, scripts)), "envbuild", argument]


def _source(name: str) -> str:
    return (Path(__file__).with_name("scripts") / name).read_text()
