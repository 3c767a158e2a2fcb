"""Streams to and from the guest, as blocking binary files. Each holds at most its window in the host's memory."""

import errno
import io
import threading
from typing import TYPE_CHECKING

from envbuild_core.errors import MalformedError
from envbuild_runtime.agent.channel import Channel
from envbuild_runtime.guest.root import wire

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Stream(io.BufferedIOBase):
    def __init__(self, channel: Channel, window: int) -> None:
        self.number = channel.number()
        self.ended = False
        """Whether the guest is done with the stream."""
        self._channel, self._window = channel, window
        self._credit = window
        self._changed = threading.Condition()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def wait_for_end(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.ended or self._channel.failure)

    def abandon(self) -> None:
        """End a stream that the guest never opened."""
        self._channel.forget(self.number)
        self.ended = True
        self.wake()


class Reader(_Stream):
    """`read1` gives what has arrived. If the machine stops, reading raises `GuestError` after the last byte."""

    def __init__(self, channel: Channel, window: int) -> None:
        super().__init__(channel, window)
        self._buffer = bytearray()
        self._consumed = 0
        self._ending = False
        channel.register(self.number, self)

    def readable(self) -> bool:
        return True

    def peek(self, size: int = 0, /) -> bytes:
        with self._changed:
            self._wait()
            return bytes(self._buffer[: max(size, 1024)])

    def read1(self, size: int = -1, /) -> bytes:
        with self._changed:
            if size:
                self._wait()
            data = bytes(self._buffer if size < 0 else self._buffer[:size])
            del self._buffer[: len(data)]
            self._consumed += len(data)
            if self._consumed >= self._window // 4 and not self.ended:
                self._channel.send(wire.CREDIT, self.number, wire.COUNT.pack(self._consumed))
                self._credit += self._consumed
                self._consumed = 0
            return data

    def read(self, size: int | None = -1, /) -> bytes:
        left = -1 if size is None else size
        pieces = []
        while left and (piece := self.read1(left)):
            pieces.append(piece)
            left -= len(piece)
        return b"".join(pieces)

    def close(self) -> None:
        """The writer in the guest gets a broken pipe, and a read that is waiting here ends."""
        with self._changed:
            if not self.closed and not self.ended:
                self._channel.send(wire.STOP, self.number)
            super().close()
            self._buffer.clear()
            self._changed.notify_all()

    def expect_end(self) -> None:
        """From now on the guest has nothing to wait for, so silence is a failure."""
        self._ending = True
        self.wake()

    def feed(self, data: bytes) -> None:
        """Add the host's own words."""
        with self._changed:
            self._buffer += data

    def receive(self, kind: int, payload: bytes) -> bool:
        with self._changed:
            if kind == wire.EOF:
                self.ended = True
            elif kind != wire.DATA:
                raise MalformedError("it sent the wrong kind of frame for its output")
            elif len(payload) > self._credit:
                raise MalformedError("it sent more than it was given room for")
            elif not self.closed:
                self._buffer += payload
            self._credit -= len(payload)
            self._changed.notify_all()
            return self.ended

    def _wait(self) -> None:
        def ready() -> bool:
            return bool(self._buffer or self.ended or self.closed or self._channel.failure)

        self._changed.wait_for(lambda: ready() or self._ending)
        self._channel.insist(lambda seconds: self._changed.wait_for(ready, seconds))
        if not (self._buffer or self.ended or self.closed):
            self._channel.check()


class Writer(_Stream):
    """`write` sends everything and keeps nothing back. It raises `BrokenPipeError` once the guest reads no more."""

    def __init__(self, channel: Channel, window: int) -> None:
        super().__init__(channel, window)
        channel.register(self.number, self)

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer", /) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            self._channel.make_room()
            with self._changed:
                self._changed.wait_for(lambda: self._credit or self.ended or self.closed or self._channel.failure)
                if self.ended or self.closed:
                    raise BrokenPipeError(errno.EPIPE, "the guest no longer reads this stream")
                self._channel.check()
                size = min(len(rest), self._credit, wire.MAX_DATA_BYTES)
                self._channel.send(wire.DATA, self.number, rest[:size])
                self._credit -= size
            rest = rest[size:]
        return len(whole)

    def close(self) -> None:
        """The reader in the guest gets the end of its input."""
        with self._changed:
            if not self.closed and not self.ended:
                self._channel.send(wire.EOF, self.number)
            super().close()
            self._changed.notify_all()

    def receive(self, kind: int, payload: bytes) -> bool:
        with self._changed:
            if kind == wire.STOP:
                self.ended = True
            elif kind != wire.CREDIT:
                raise MalformedError("it sent the wrong kind of frame for its input")
            elif 0 < (count := wire.COUNT.unpack(payload)[0]) <= self._window - self._credit:
                self._credit += count
            else:
                raise MalformedError("it gave credit for bytes that were never sent")
            self._changed.notify_all()
            return self.ended
