"""A command in a sandbox, with its output collected or streamed as text."""

import codecs
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from envbuild_core.errors import EnvbuildError
from envbuild_runtime.agent.process import Process
from envbuild_runtime.agent.streams import Reader

TIMED_OUT = 124

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Result:
    exit_code: int
    """128 plus the number of a fatal signal; 124 after a timeout."""
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False
    """Whether output went over `max_output`, so that only its start and its end are here."""


@dataclass(frozen=True)
class Output:
    """A piece of a command's output, as it arrived."""

    stream: Stream
    text: str


def exit_code(process: Process) -> int:
    status = process.wait()
    return TIMED_OUT if process.timed_out else status


class Command:
    """A command that runs in the background. `Sandbox.start` makes it."""

    def __init__(
        self,
        process: Process,
        *,
        max_output: int,
        on_output: Callable[[Output], object] | None,
        on_end: Callable[[], None],
    ) -> None:
        self._process = process
        self._on_output = on_output
        self._delivering = threading.Lock()
        self._captures: dict[Stream, _Capture] = {"stdout": _Capture(max_output), "stderr": _Capture(max_output)}
        self._error: Exception | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._follow, args=(on_end,), daemon=True).start()

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def write(self, data: str | bytes) -> None:
        """Send to the command's stdin. Raises `BrokenPipeError` once it reads no more."""
        self._process.stdin.write(data.encode() if isinstance(data, str) else data)

    def close_stdin(self) -> None:
        self._process.stdin.close()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        """End the command and everything that it started."""
        self._process.kill()

    def wait(self, timeout: float | None = None) -> Result:
        """The result. Raises `TimeoutError`, and leaves the command running, if `timeout` seconds pass first."""
        self._process.check_process()
        if not self._ended.wait(timeout):
            raise TimeoutError(f"the command still runs after {timeout} seconds")
        if self._error:
            raise self._error
        stdout, stderr = self._captures.values()
        truncated = bool(stdout.dropped or stderr.dropped)
        return Result(exit_code(self._process), stdout.text(), stderr.text(), self._process.timed_out, truncated)

    def finish(self, input: str | bytes = b"") -> Result:
        """Send the last of the command's input, and wait for its result."""
        with suppress(BrokenPipeError, EnvbuildError):  # waiting tells what became of the command
            self.write(input)
            self.close_stdin()
        return self.wait()

    def _follow(self, on_end: Callable[[], None]) -> None:
        errors = threading.Thread(target=self._pump, args=("stderr", self._process.stderr), daemon=True)
        errors.start()
        self._pump("stdout", self._process.stdout)
        errors.join()
        try:
            try:
                self._process.wait()
            finally:
                on_end()
        except EnvbuildError as error:
            self._error = self._error or error
        finally:
            self._ended.set()

    def _pump(self, stream: Stream, reader: Reader) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        try:
            while True:
                data = reader.read1()
                self._captures[stream].add(data)
                if self._on_output and (text := decoder.decode(data, final=not data)):
                    with self._delivering:
                        self._on_output(Output(stream, text))
                if not data:
                    return
        except Exception as error:  # the machine stopped, or the caller's function failed: `wait` raises it
            self._error = self._error or error
            with suppress(EnvbuildError):
                reader.close()
            self._process.kill()


class Streamed:
    """An iterator over a command's output, then its result. The command waits for a reader that falls behind."""

    def __init__(self, start: Callable[[Callable[[Output], None]], Command], input: str | bytes) -> None:
        self._pieces: queue.SimpleQueue[Output | Result | Exception] = queue.SimpleQueue()
        self._room = threading.Semaphore(4)
        self._over = False
        self._owner = os.getpid()
        self._command = start(self._put)
        threading.Thread(target=self._finish, args=(input,), daemon=True).start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output | Result:
        self._command._process.check_process()
        piece = None if self._over else self._pieces.get()
        self._room.release()
        if not isinstance(piece, Output):
            self._over = True
        if isinstance(piece, Exception):
            raise piece
        if piece is None:
            raise StopIteration
        return piece

    def close(self) -> None:
        self._over = True
        self._room.release()
        if self._command.running and os.getpid() == self._owner:
            self._command.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _put(self, output: Output) -> None:
        if not self._over:
            self._room.acquire()
            self._pieces.put(output)

    def _finish(self, input: str | bytes) -> None:
        try:
            self._pieces.put(self._command.finish(input))
        except Exception as error:
            self._pieces.put(error)


class _Capture:
    """At most `limit` bytes of a stream: its start and its end."""

    def __init__(self, limit: int) -> None:
        self.dropped = 0
        self._head_room, self._tail_room = limit // 2, limit - limit // 2
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        room = self._head_room - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(len(self._tail) - self._tail_room, 0)
        del self._tail[:excess]
        self.dropped += excess

    def text(self) -> str:
        gap = f"\n[{self.dropped:,} bytes left out]\n".encode() if self.dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
