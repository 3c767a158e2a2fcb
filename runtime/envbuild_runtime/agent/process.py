"""Runs a command in the guest. The host enforces timeouts, so a guest cannot evade one."""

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
from envbuild_runtime.agent.channel import Channel
from envbuild_runtime.agent.incoming import explain_error
from envbuild_runtime.agent.streams import StreamFromGuest, StreamToGuest
from envbuild_runtime.errors import GuestError, OutputLimitError

CANNOT_START = 126
"""The exit status of a command that could not be started, as in a shell."""
LINGER_SECONDS = 1.0
"""How long a command's output stays open after it exits, when a process that it left running still holds the pipe."""


class Process:
    """A command in the guest, with an interface like that of `subprocess.Popen`. Creating it starts the command.

    `Machine.spawn` is the usual way to create one, and explains the arguments. On a terminal, all output comes on
    `stdout`, and closing `stdin` types Ctrl-D.
    """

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
        request = _spawn_arguments(argv, env, cwd)
        request["terminal"] = _terminal_size(*terminal) if terminal else None
        request["inspect"] = inspect
        if timeout is not None and (math.isnan(timeout) or timeout <= 0):
            raise InputError(f"a timeout must be more than 0 seconds, not {timeout:g}")
        window = limits.COMMAND_WINDOW_BYTES
        self.stdin = StreamToGuest(channel, window)
        self.stdout = StreamFromGuest(channel, window)
        self.stderr = StreamFromGuest(channel, window)
        self.timed_out = False
        """Whether the command was killed because its timeout passed."""
        self._channel, self._has_terminal = channel, terminal is not None
        self._status: int | None = None
        self._timeout_lock = threading.Lock()
        if terminal:
            self.stderr.abandon()
        streams = [stream.number for stream in self._streams() if not stream.ended]
        try:
            self._spawn_call = channel.call(
                "spawn", self._on_exit, **request, user=user, streams=streams, window=window
            )
        except InputError:
            for stream in self._streams():
                stream.abandon()
            raise
        if timeout is not None:
            background(lambda: self._enforce_timeout(min(timeout, threading.TIMEOUT_MAX)))

    def check_process(self) -> None:
        """Raise in a forked child, where waiting for the command would never end."""
        self._channel.check_process()

    def poll(self) -> int | None:
        """Return the exit status, or None while the command runs."""
        self._spawn_call.wait(0)
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        """Wait for the command to exit, and return its status.

        As in a shell, that is 128 plus the number of a fatal signal, 127 if there is no such program, and 126 if the
        command cannot start. If `timeout` passes first, this raises `TimeoutError` and leaves the command running.
        """
        self._spawn_call.wait(timeout)
        if self._status is None:
            raise TimeoutError(f"the command still runs after {timeout} seconds")
        with self._timeout_lock:  # After a timeout, this waits until the command's descendants are gone too.
            return self._status

    def send_signal(self, number: int) -> None:
        """Signal the command's process group. This does not wait, so a signal handler may call it."""
        if not 0 < number <= 64:
            raise InputError(f"{number} is not a signal")
        self._call_without_waiting("signal", command=self._spawn_call.number, signal=int(number))

    def resize(self, rows: int, columns: int) -> None:
        """Change the terminal's size, if there is one. This does not wait, so a signal handler may call it."""
        if self._has_terminal:
            self._call_without_waiting("resize", stream=self.stdout.number, size=_terminal_size(rows, columns))

    def kill(self) -> None:
        """Kill the command and its descendants, and wait until they are gone.

        This works after the command has exited too. If the guest does not report the command's end, it is stopped.
        """
        self._channel.check_process()
        with suppress(EnvbuildError):
            self._channel.call("kill", command=self._spawn_call.number).result()
        if self._status is None:
            self._channel.fail(GuestError("the guest did not end a command when told to, so it was stopped"))

    def communicate(self, input: bytes = b"", limit: int = limits.MAX_RESULT_BYTES) -> tuple[bytes, bytes]:
        """Send `input`, wait for the command to exit, and return its stdout and stderr.

        If the two hold more than `limit` bytes in all, this kills the command and raises `OutputLimitError`.
        """
        out, err = bytearray(), bytearray()

        def collect(stream: StreamFromGuest, data: bytearray) -> None:
            while piece := stream.read1():
                data += piece
                if len(out) + len(err) > limit:
                    self.kill()
                    self.stdout.close()
                    self.stderr.close()

        def feed() -> None:
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input)

        stderr_thread = background(lambda: collect(self.stderr, err))
        if input:
            background(feed)
        else:
            self.stdin.close()
        collect(self.stdout, out)
        stderr_thread.join()
        if len(out) + len(err) > limit:
            raise OutputLimitError(limit, bytes(out[:limit]), bytes(err[: max(limit - len(out), 0)]))
        if not self.stderr.ended:  # `background` has swallowed the error that cut stderr short.
            self._channel.check()
        self.wait()
        return bytes(out), bytes(err)

    def _streams(self) -> tuple[StreamToGuest, StreamFromGuest, StreamFromGuest]:
        return self.stdin, self.stdout, self.stderr

    def _call_without_waiting(self, op: str, **arguments: object) -> None:
        """Make a call without waiting for its reply."""
        with suppress(EnvbuildError):  # Whoever waits for the command learns that the machine has stopped.
            self._channel.call(op, **arguments)

    def _on_exit(self, reply: dict[str, Any]) -> None:
        """Take the reply to `spawn`, which comes when the command exits. This runs on the channel's reading thread."""
        status = reply.get("status")
        if "error" in reply:
            status = CANNOT_START
            message = f"envbuild: cannot start the command: {explain_error(reply['error'])}\n"
            error_stream = self.stdout if self._has_terminal else self.stderr
            error_stream.append_host_message(message.encode())
            for stream in self._streams():
                stream.abandon()
        if type(status) is not int or not 0 <= status <= 255:
            raise MalformedError("it gave a command no valid exit status")
        self._status = status
        if not self.stdin.ended:
            self._call_without_waiting("release", streams=[self.stdin.number])
        if not (self.stdout.ended and self.stderr.ended):
            background(self._release_output)

    def _release_output(self) -> None:
        """Give the output a moment to end by itself, and then have the agent end it."""
        time.sleep(LINGER_SECONDS)
        if held := [stream for stream in (self.stdout, self.stderr) if not stream.ended]:
            self._call_without_waiting("release", streams=[stream.number for stream in held])
            for stream in held:
                stream.expect_end()

    def _enforce_timeout(self, timeout: float) -> None:
        """Kill the command unless it exits within `timeout` seconds."""
        self._spawn_call.wait(timeout)
        with self._timeout_lock:
            if self._status is None:
                self.timed_out = True
                self.kill()


def _spawn_arguments(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> dict[str, Any]:
    """Validate a command's arguments, variables and folder, and return them as arguments of the `spawn` call."""
    if isinstance(argv, str) or not argv or not argv[0]:
        raise InputError("a command needs a program to run")
    for name in env:
        if not name or "=" in name:
            raise InputError(f"{name!r} is not a variable's name")
    return {
        "argv": [_checked_text(argument, "a command's argument") for argument in argv],
        "env": {
            _checked_text(name, "a variable's name"): _checked_text(value, f"the variable {name}")
            for name, value in env.items()
        },
        "cwd": _checked_text(cwd, "a folder's name"),
    }


def _checked_text(value: str, what: str) -> str:
    """Return a string or a path as a string, and raise `InputError` about `what` if no program could be given it.

    The guest encodes it as UTF-8, and turns Python's surrogate escapes back into the bytes that they stand for.
    """
    try:
        text = os.fspath(value)
        if b"\0" not in text.encode(errors="surrogateescape"):
            return text
    except (TypeError, AttributeError, UnicodeError):
        pass
    raise InputError(f"{what} must be text with no NUL character")


def _terminal_size(rows: int, columns: int) -> list[int]:
    """Clamp a terminal's size to the 16 bits that the kernel has for each dimension."""
    return [min(max(int(length), 0), 0xFFFF) for length in (rows, columns)]


def background(job: Callable[[], None]) -> threading.Thread:
    """Start `job` on a daemon thread, and return the thread.

    An `EnvbuildError` ends the job silently, because whoever waits for the command gets the same error.
    """

    def run() -> None:
        with suppress(EnvbuildError):
            job()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
