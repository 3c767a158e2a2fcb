"""A call to the guest agent, from the moment that it is sent until its reply has been read."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from envbuild_core.errors import MalformedError
from envbuild_core.parsing.documents import parse_object
from envbuild_runtime.agent.incoming import explain_error
from envbuild_runtime.errors import GuestError
from envbuild_runtime.guest.root import wire

ReplyCallback = Callable[[dict[str, Any]], None]


class _CallChannel(Protocol):
    """The part of `Channel` that a call needs while it waits."""

    def check(self) -> None: ...

    def check_process(self) -> None: ...

    def wait_or_fail(self, wait: Callable[[float], object], seconds: float | None = None) -> None: ...


class PendingCall:
    """A call whose reply can be waited for, much like a future. `Channel.call` creates it.

    `on_reply` runs on the channel's reading thread before any waiter is woken, so it must not block.
    """

    def __init__(self, channel: _CallChannel, number: int, on_reply: ReplyCallback | None = None) -> None:
        self.number = number
        self._channel = channel
        self._on_reply = on_reply
        self._reply: dict[str, Any] | None = None
        self._finished = threading.Event()

    def wait(self, timeout: float | None = None) -> dict[str, Any] | None:
        """Return the reply, even one that reports an error, or None if `timeout` seconds pass first.

        If the channel fails before the reply comes, this raises the channel's error.
        """
        self._channel.check_process()
        if self._finished.wait(timeout) and self._reply is None:
            self._channel.check()
        return self._reply

    def result(self, seconds: float | None = None) -> dict[str, Any]:
        """Return the reply to a call that should be quick, and raise `GuestError` if it reports an error.

        A guest that does not reply within `seconds`, by default `ANSWER_SECONDS`, is stopped.
        """
        self._channel.wait_or_fail(self._finished.wait, seconds)
        reply = self.wait() or {}
        if "error" in reply:
            raise GuestError(f"the guest reported an error: {explain_error(reply['error'])}")
        return reply

    def receive(self, kind: int, payload: bytes) -> bool:
        """Take the reply, which is the only frame of a call. See `FrameReceiver`."""
        if kind != wire.REPLY:
            raise MalformedError("it answered a call with a stream's frame")
        reply = parse_object(payload, "its reply")
        if self._on_reply:
            self._on_reply(reply)
        self._reply = reply
        self.wake()
        return True

    def wake(self) -> None:
        """Wake the threads that wait for the reply."""
        self._finished.set()
