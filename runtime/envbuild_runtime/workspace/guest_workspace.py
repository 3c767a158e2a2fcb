"""The operations that the host performs on the guest's copy of a workspace.

Each one runs a file from `scripts/` in the guest and reads its answer, which is untrusted and bounded.
"""

import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

from envbuild_core import guest_layout, limits
from envbuild_core.errors import EnvbuildError, MalformedError
from envbuild_core.parsing.units import format_size
from envbuild_core.text import printable
from envbuild_runtime.workspace.content_store import PIECE_BYTES, ContentStore
from envbuild_runtime.workspace.datatypes import ContentSpan, FileVersion
from envbuild_runtime.workspace.guest_protocol import (
    ListingEntry,
    TransferError,
    nul_terminated,
    python_command,
    read_answer,
    read_exactly,
    shell_command,
)

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Machine
    from envbuild_runtime.agent.process import Process

T = TypeVar("T")

_ENV = {"PATH": guest_layout.SYSTEM_PATH, "HOME": guest_layout.HOME, "LC_ALL": "C"}
_MAX_STDERR_BYTES = 64 * 1024


class GuestWorkspace:
    """The workspace inside one guest. The files and commits that it receives go into `content`."""

    def __init__(self, machine: "Machine", content: ContentStore) -> None:
        self.machine = machine
        self._content = content
        self._received = 0
        self._received_lock = threading.Lock()

    @property
    def allowance(self) -> int:
        """How many more bytes the guest may send. Only content that the host still holds counts against the limit."""
        return limits.MAX_RETURNED_BYTES - self._received + self._content.freed

    def unpack(self, write: Callable[[BinaryIO], T]) -> tuple[T, bytes]:
        """Unpack the tar stream that `write` produces. Return the result of `write`, and a listing of the workspace."""
        argv = shell_command(["unpack.sh", "list_files.sh"], *_listing_arguments(), guest_layout.DEFAULT_GIT_CONFIG)
        with self._run("copy the workspace in", argv) as (stdin, stdout):
            result = write(stdin)
            stdin.close()
            return result, read_answer(stdout)

    def run_script(self, task: str, script: str, *arguments: str, request: bytes = b"") -> bytes:
        """Run a script with `request` on its stdin, and return its output. `task` completes "cannot ..." in an error.

        A shell script gets `arguments` and runs as the sandbox's user. A Python script gets none, and may read any
        file.
        """
        is_python = script.endswith(".py")
        argv = python_command(script) if is_python else shell_command([script], *arguments)
        with self._run(task, argv, inspect=is_python) as (stdin, stdout):
            stdin.write(request)
            stdin.close()
            return read_answer(stdout)

    def list_files(self) -> bytes:
        """Return a listing of the whole workspace, for `parse_listing`."""
        argv = shell_command(["list_files.sh"], *_listing_arguments())
        with self._run("list the workspace", argv, inspect=True) as (stdin, stdout):
            stdin.close()
            return read_answer(stdout)

    def fetch(self, files: Sequence[ListingEntry]) -> list[FileVersion | None]:
        """Return the current version of each of `files`, or None for one that no longer exists."""
        if not files:
            return []
        with self._run("read the changed files", python_command("fetch.py"), inspect=True) as (stdin, stdout):
            stdin.write(nul_terminated(entry.path for entry in files) + b"\0")
            stdin.close()
            return [self.receive_file(stdout, entry.size) for entry in files]

    def pack_commits(self, revisions: bytes, header: bytes) -> ContentSpan:
        """Store and return a git bundle: `header`, followed by the guest's pack of the commits in `revisions`."""
        with self._run("bundle the commits", shell_command(["pack_commits.sh"])) as (stdin, stdout):
            stdin.write(revisions)
            stdin.close()
            span = self._store(chain([header], iter(lambda: stdout.read(PIECE_BYTES), b"")), 0)
        if self._content.read(span, len(header) + 4) != header + b"PACK":
            raise MalformedError("the guest sent something that is not a git bundle")
        return span

    def receive_file(self, stream: BinaryIO, expected: int) -> FileVersion | None:
        """Read and store one file in the format of `fetch.py`, which should be about `expected` bytes long.

        Returns None if the file no longer exists, and raises `EOFError` if the stream ends early.
        """

        def pieces() -> Iterator[bytes]:
            while size := int.from_bytes(read_exactly(stream, 4)):
                if size > PIECE_BYTES:
                    raise MalformedError("the guest sent an oversized piece of a file")
                yield read_exactly(stream, size)

        kind, mode = struct.unpack(">cH", read_exactly(stream, 3))
        if kind not in b"fl-":
            raise MalformedError("the guest sent something that is not a file")
        span = self._store(pieces(), expected)
        if kind == b"-":
            return None
        if kind == b"l":
            return FileVersion(span, 0o777, is_link=True)
        return FileVersion(span, mode & 0o777)

    def spawn(self, argv: list[str], *, inspect: bool, timeout: float | None) -> "Process":
        """Start one of envbuild's own commands in the workspace.

        With `inspect` it may read any file, and it runs as a separate user so that the sandbox's commands cannot kill
        it.
        """
        user = guest_layout.INSPECTOR_ID if inspect else guest_layout.USER_ID
        return self.machine.spawn(
            argv, env=_ENV, cwd=guest_layout.WORKSPACE, timeout=timeout, inspect=inspect, user=user
        )

    def _store(self, pieces: Iterable[bytes], expected: int) -> ContentSpan:
        span = self._content.add(self._within_allowance(pieces), expected)
        self._content.free_when_unused(span)
        return span

    def _within_allowance(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if len(piece) > self.allowance:
                raise MalformedError(f"the guest sent more than the limit of {format_size(limits.MAX_RETURNED_BYTES)}")
            with self._received_lock:
                self._received += len(piece)
            yield piece

    @contextmanager
    def _run(self, task: str, argv: list[str], *, inspect: bool = False) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Run a command and yield its stdin and stdout. The caller must read all of the output that it expects.

        Raises `TransferError` if the command fails or ends early, and `MalformedError` if it prints more.
        """
        process = self.spawn(argv, inspect=inspect, timeout=limits.MAX_TRANSFER_SECONDS)
        stderr = bytearray()

        def collect_stderr() -> None:
            with suppress(OSError, ValueError, EnvbuildError):
                stderr.extend(process.stderr.read(_MAX_STDERR_BYTES))
                if len(stderr) == _MAX_STDERR_BYTES:
                    process.kill()

        collector = threading.Thread(target=collect_stderr, daemon=True)
        collector.start()
        try:
            try:
                yield cast(BinaryIO, process.stdin), cast(BinaryIO, process.stdout)
                cut_short = False
            except (BrokenPipeError, EOFError):
                cut_short = True
            if process.stdout.read(1):
                raise MalformedError(f"cannot {task}: the guest sent more than it was asked for")
            status = process.wait()
        except BaseException:
            with suppress(EnvbuildError):
                process.kill()
            raise
        collector.join()
        if status or cut_short:
            first_line = stderr.decode(errors="replace").strip().partition("\n")[0][:300]
            detail = printable(first_line) or f"the guest stopped short, with status {status}"
            hint = "give the sandbox more with --disk, or leave files out with --deny-read"
            raise TransferError(
                f"cannot {task}: {detail}",
                hint=hint if b"No space left" in stderr or b"Wrote only" in stderr else None,
            )


def _listing_arguments() -> tuple[str, str]:
    return str(limits.MAX_PATH_DEPTH + 1), str(guest_layout.IMAGE_TIME)
