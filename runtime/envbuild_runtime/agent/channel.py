"""The host's end of the channel, whose protocol `guest/root/wire.py` describes.

The guest is untrusted. Each frame that it sends must answer something that the host asked, within a size that the host
chose. Anything else ends the machine, so neither memory nor a flood of frames can grow without bound.
"""

import itertools
import json
import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Protocol

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, InputError, MalformedError, UnsupportedFormatError, check_format
from envbuild_core.parsing.documents import parse_object
from envbuild_core.parsing.units import format_size
from envbuild_core.text import printable
from envbuild_runtime.errors import GuestError
from envbuild_runtime.guest.root import wire

_QUEUED_FRAME_BYTES = 64  # what a frame costs in the queue beyond its own length
_SMOOTH_BACKLOG_BYTES = 4 << 20
_UNKNOWN_TO_AGENT = re.compile(r"has no attribute 'op_(\w+)'|op_\w+\(\) got an unexpected keyword argument '(\w+)'")


class GuestRunner(Protocol):
    """What runs the guest."""

    def kill(self) -> None: ...

    def failure(self) -> EnvbuildError:
        """Why it stopped by itself."""

    @property
    def output(self) -> str:
        """The last lines of its console."""


class Receiver(Protocol):
    """The host's end of a stream."""

    def receive(self, kind: int, payload: bytes) -> bool:
        """Take a frame and say whether the stream is over. Raises `MalformedError`."""

    def wake(self) -> None: ...


class Call:
    """A question to the guest. `then` runs on the channel's own thread when the answer comes, and must not block."""

    def __init__(self, channel: "Channel", number: int, then: Callable[[dict[str, Any]], None] | None = None) -> None:
        self.channel, self.number = channel, number
        self.answer: dict[str, Any] | None = None
        self._then = then
        self._over = threading.Event()

    def receive(self, kind: int, payload: bytes) -> bool:
        if kind != wire.REPLY:
            raise MalformedError("it answered a call with a stream's frame")
        answer = parse_object(payload, "its reply")
        if self._then:
            self._then(answer)
        self.answer = answer
        self.wake()
        return True

    def wake(self) -> None:
        self._over.set()

    def wait(self, timeout: float | None = None) -> dict[str, Any] | None:
        """The answer as it came, or None if `timeout` passed first."""
        self.channel.check_process()
        if self._over.wait(timeout) and self.answer is None:
            self.channel.check()
        return self.answer

    def result(self, seconds: float | None = None) -> dict[str, Any]:
        """The answer to a call that should be quick. A guest that keeps it back is stopped."""
        self.channel.insist(self._over.wait, seconds)
        answer = self.wait() or {}
        if "error" in answer:
            raise GuestError(f"the guest reported an error: {explain_error(answer['error'])}")
        return answer


class Channel:
    """Safe to use from any thread. Sending never blocks and an interrupt cannot tear a frame: a thread does it."""

    def __init__(self, connection: socket.socket, peer: GuestRunner, *, greets: bool) -> None:
        """`greets` is false for a restored guest, whose greeting came before the snapshot."""
        self.paused = False
        self.failure: EnvbuildError | None = None
        self._connection, self._peer = connection, peer
        self._owner = os.getpid()
        self._numbers = itertools.count(wire.GREETING + 1)
        self._greeting = Call(self, wire.GREETING, _check_greeting)
        self._open: dict[int, Receiver] = {wire.GREETING: self._greeting} if greets else {}
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._backlog = 0
        self._changed = threading.Condition()
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    def greeting(self, seconds: float) -> dict[str, Any]:
        return self._greeting.result(seconds)

    def number(self) -> int:
        return next(self._numbers)

    def register(self, number: int, receiver: Receiver) -> None:
        self.check_process()
        with self._changed:
            self.check()
            self._open[number] = receiver

    def forget(self, number: int) -> None:
        with self._changed:
            self._open.pop(number, None)

    def call(self, op: str, then: Callable[[dict[str, Any]], None] | None = None, /, **arguments: object) -> Call:
        payload = json.dumps({"op": op, **arguments}).encode()
        if len(payload) > limits.MAX_CALL_BYTES:
            raise InputError(
                f"the command and its variables are over the limit of {format_size(limits.MAX_CALL_BYTES)}",
                hint="pass large data on stdin or in a file",
            )
        call = Call(self, self.number(), then)
        self.register(call.number, call)
        self.send(wire.CALL, call.number, payload)
        return call

    def send(self, kind: int, number: int, payload: bytes | memoryview = b"") -> None:
        """Queue a frame. Once the channel has failed, this does nothing."""
        if self.is_inherited:
            return
        frame = wire.HEADER.pack(kind, number, len(payload)) + payload
        with self._changed:
            if not self.failure:
                self._backlog += len(frame) + _QUEUED_FRAME_BYTES
                self._queue.put(frame)

    def make_room(self) -> None:
        """Wait until the queue is short. Credit alone does not bound it, since a guest can give credit unread."""
        self.check_process()
        with self._changed:
            self._changed.wait_for(lambda: self._backlog < _SMOOTH_BACKLOG_BYTES or self.failure)

    def insist(self, wait: Callable[[float], object], seconds: float | None = None) -> None:
        """Call `wait(seconds)`, and stop the machine if that runs out while it is not paused."""
        seconds = seconds or limits.ANSWER_SECONDS
        excused = self.paused
        while not wait(seconds):
            if not excused and not self.paused:
                console = self._peer.output and f"; its console last said:\n{self._peer.output}"
                self.fail(
                    GuestError(f"the guest did not answer within {seconds:g} seconds, so it was stopped{console}")
                )
                return
            excused = self.paused

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that opened the channel. It has none of the threads."""
        return os.getpid() != self._owner

    def check_process(self) -> None:
        if self.is_inherited:
            raise EnvbuildError(
                "this sandbox belongs to the process that started it, and cannot be used after a fork",
                hint="start another sandbox in the child process",
            )

    def check(self) -> None:
        """Raise what ended the channel, if anything has."""
        self.check_process()
        if error := self.failure:
            raise type(error)(error.message, hint=error.hint)

    def fail(self, error: EnvbuildError) -> None:
        """End the machine. Whoever waits on the channel, now or later, gets the first such error."""
        if self.is_inherited:
            return
        with self._changed:
            if self.failure:
                return
            self.failure = error
            waiting, self._open = list(self._open.values()), {}
            self._queue.put(b"")
            self._changed.notify_all()
            self._peer.kill()
            with suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
        for receiver in waiting:
            receiver.wake()

    def close(self) -> None:
        self.fail(GuestError("the sandbox is closed"))
        for thread in self._threads:
            thread.join()
        self._connection.close()

    def _read(self) -> None:
        try:
            with self._connection.makefile("rb", buffering=64 << 10) as file:
                while not self.failure and len(header := file.read(wire.HEADER.size)) == wire.HEADER.size:
                    kind, number, length = wire.HEADER.unpack(header)
                    receiver = self._expect(kind, number, length)
                    if len(payload := file.read(length)) < length:
                        break
                    if receiver.receive(kind, payload):
                        self.forget(number)
                    if self._backlog > limits.MAX_UNSENT_BYTES:
                        raise MalformedError("it does not read what it is sent")
        except MalformedError as error:
            self.fail(GuestError(f"the guest broke the protocol, so it was stopped: {printable(error.message)}"))
        except UnsupportedFormatError as error:
            self.fail(error)
        except (OSError, EnvbuildError):
            pass
        finally:
            self.fail(self.failure or self._peer.failure())

    def _expect(self, kind: int, number: int, length: int) -> Receiver:
        """Judge a frame by its header, before its payload is read."""
        lengths = {
            wire.REPLY: (2, limits.MAX_REPLY_BYTES),
            wire.DATA: (1, wire.MAX_DATA_BYTES),
            wire.CREDIT: (wire.COUNT.size, wire.COUNT.size),
            wire.EOF: (0, 0),
            wire.STOP: (0, 0),
        }
        if kind not in lengths:
            raise MalformedError(f"it sent a frame of the unknown kind {kind}")
        if not lengths[kind][0] <= length <= lengths[kind][1]:
            raise MalformedError(f"it sent a frame of kind {kind} with the wrong size, {length:,} bytes")
        if (receiver := self._open.get(number)) is None:
            raise MalformedError("it sent a frame that nothing asked for")
        return receiver

    def _write(self) -> None:
        with suppress(OSError):  # the reader sees the same end, and says why
            while frame := self._queue.get():
                self._connection.sendall(frame, socket.MSG_NOSIGNAL)
                with self._changed:
                    self._backlog -= len(frame) + _QUEUED_FRAME_BYTES
                    self._changed.notify_all()


def explain_error(error: object) -> str:
    """An error of the agent's, safe to print. An agent that is older than a feature does not know its call."""
    text = printable(str(error)[:500])
    if unknown := _UNKNOWN_TO_AGENT.search(text):
        feature = unknown[1] or unknown[2]
        return f"the image's guest agent is too old for `{feature}`; rebuild the image with `envbuild sign`"
    return text


def _check_greeting(greeting: dict[str, Any]) -> None:
    check_format("the image's guest protocol", greeting.get("protocol"), wire.VERSION)
