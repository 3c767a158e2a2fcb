"""A command in the guest. The host keeps its time, so the guest cannot talk its way out of a timeout."""

import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, InputError, MalformedError
from envbuild_core.guest_layout import USER_ID
from envbuild_runtime.agent.channel import Channel, explain_error
from envbuild_runtime.agent.streams import Reader, Writer
from envbuild_runtime.errors import GuestError, OutputLimitError

CANNOT_START = 126
LINGER_SECONDS = 1.0
"""How long output stays open after the command ends, when something that it left running still holds it."""


class Process:
    """`Machine.spawn` makes it. On a terminal all output comes on `stdout`, and closing `stdin` types Ctrl-D."""

    def __init__(
        self,
        channel: Channel,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        terminal: tuple[int, int] | None = None,
        timeout: float | None = None,
        inspect: bool = False,
        user: int = USER_ID,
    ) -> None:
        request = _request(argv, env, cwd) | {"terminal": terminal and _size(*terminal), "inspect": inspect}
        if timeout is not None and (math.isnan(timeout) or timeout <= 0):
            raise InputError(f"a timeout must be more than 0 seconds, not {timeout:g}")
        window = limits.COMMAND_WINDOW_BYTES
        self.stdin, self.stdout, self.stderr = Writer(channel, window), Reader(channel, window), Reader(channel, window)
        self.timed_out = False
        self._channel, self._terminal = channel, terminal is not None
        self._status: int | None = None
        self._expiring = threading.Lock()
        if terminal:
            self.stderr.abandon()
        streams = [stream.number for stream in self._streams() if not stream.ended]
        try:
            self._call = channel.call("spawn", self._exited, **request, user=user, streams=streams, window=window)
        except InputError:
            for stream in self._streams():
                stream.abandon()
            raise
        if timeout is not None:
            background(lambda: self._keep_time(min(timeout, threading.TIMEOUT_MAX)))

    def check_process(self) -> None:
        """Raise in a forked child, where waiting for the command would never end."""
        self._channel.check_process()

    def poll(self) -> int | None:
        """The exit status, or None while the command runs."""
        self._call.wait(0)
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        """The exit status: 128 plus a fatal signal's number, 127 if there is no such program, 126 if it cannot start.

        Raises `TimeoutError`, and leaves the command running, if `timeout` passes first.
        """
        self._call.wait(timeout)
        if self._status is None:
            raise TimeoutError(f"the command still runs after {timeout} seconds")
        with self._expiring:  # after a timeout, the rest of the tree is gone too
            return self._status

    def send_signal(self, number: int) -> None:
        """Signal the command's process group. This does not wait, so a signal handler may call it."""
        if not 0 < number <= 64:
            raise InputError(f"{number} is not a signal")
        self._tell("signal", command=self._call.number, signal=int(number))

    def resize(self, rows: int, columns: int) -> None:
        """Change the terminal's size, if there is one. This does not wait either."""
        if self._terminal:
            self._tell("resize", stream=self.stdout.number, size=_size(rows, columns))

    def kill(self) -> None:
        """End the command and all that it started, even after it has exited, and wait until they are gone."""
        self._channel.check_process()
        with suppress(EnvbuildError):
            self._channel.call("kill", command=self._call.number).result()
        if self._status is None:
            self._channel.fail(GuestError("the guest did not end a command when told to, so it was stopped"))

    def communicate(self, input: bytes = b"", limit: int = limits.MAX_RESULT_BYTES) -> tuple[bytes, bytes]:
        """Send `input`, collect stdout and stderr, and wait. Over `limit` bytes in all raises `OutputLimitError`."""
        out, err = bytearray(), bytearray()

        def collect(stream: Reader, data: bytearray) -> None:
            while piece := stream.read1():
                data += piece
                if len(out) + len(err) > limit:
                    self.kill()
                    self.stdout.close()
                    self.stderr.close()

        def feed() -> None:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input)

        errors = background(lambda: collect(self.stderr, err))
        if input:
            background(feed)
        else:
            self.stdin.close()
        collect(self.stdout, out)
        errors.join()
        if len(out) + len(err) > limit:
            raise OutputLimitError(limit, bytes(out[:limit]), bytes(err[: max(limit - len(out), 0)]))
        if not self.stderr.ended:
            self._channel.check()
        self.wait()
        return bytes(out), bytes(err)

    def _streams(self) -> tuple[Writer, Reader, Reader]:
        return self.stdin, self.stdout, self.stderr

    def _tell(self, op: str, **arguments: object) -> None:
        with suppress(EnvbuildError):  # whoever waits for the command learns that the machine has stopped
            self._channel.call(op, **arguments)

    def _exited(self, answer: dict[str, Any]) -> None:
        status = answer.get("status")
        if "error" in answer:
            status = CANNOT_START
            message = f"envbuild: cannot start the command: {explain_error(answer['error'])}\n"
            (self.stdout if self._terminal else self.stderr).feed(message.encode())
            for stream in self._streams():
                stream.abandon()
        if type(status) is not int or not 0 <= status <= 255:
            raise MalformedError("it gave a command no valid exit status")
        self._status = status
        if not self.stdin.ended:
            self._tell("release", streams=[self.stdin.number])
        if not (self.stdout.ended and self.stderr.ended):
            background(self._release_output)

    def _release_output(self) -> None:
        time.sleep(LINGER_SECONDS)
        if held := [stream for stream in (self.stdout, self.stderr) if not stream.ended]:
            self._tell("release", streams=[stream.number for stream in held])
            for stream in held:
                stream.expect_end()

    def _keep_time(self, timeout: float) -> None:
        self._call.wait(timeout)
        with self._expiring:
            if self._status is None:
                self.timed_out = True
                self.kill()


def _request(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> dict[str, Any]:
    if isinstance(argv, str) or not argv or not argv[0]:
        raise InputError("a command needs a program to run")
    for name in env:
        if not name or "=" in name:
            raise InputError(f"{name!r} is not a variable's name")
    return {
        "argv": [_text(argument, "a command's argument") for argument in argv],
        "env": {_text(name, "a variable's name"): _text(value, f"the variable {name}") for name, value in env.items()},
        "cwd": _text(cwd, "a folder's name"),
    }


def _text(value: str, what: str) -> str:
    """`value` as the guest will get it: UTF-8, with the bytes that Python could not decode left as they were."""
    try:
        text = os.fspath(value)
        if b"\0" not in text.encode(errors="surrogateescape"):
            return text
    except (TypeError, AttributeError, UnicodeError):
        pass
    raise InputError(f"{what} must be text with no NUL character")


def _size(rows: int, columns: int) -> list[int]:
    return [min(max(int(length), 0), 0xFFFF) for length in (rows, columns)]


def background(job: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        with suppress(EnvbuildError):  # whoever waits for the command meets the same failure
            job()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
