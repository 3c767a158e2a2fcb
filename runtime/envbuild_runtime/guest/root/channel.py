"""The agent's end of the channel, and the loop that waits on it and on every other descriptor."""

import json
import os
import select
from collections.abc import Callable, Iterator

from . import wire

_PAGE = 4096


class Port:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        os.set_blocking(fd, False)
        os.set_inheritable(fd, False)
        # The driver gives one page for each buffer of a read, so a read of many small buffers is the fast one.
        self._landing = memoryview(bytearray(128 * _PAGE))
        self._pages = [self._landing[at : at + _PAGE] for at in range(0, len(self._landing), _PAGE)]
        self._busy = False
        self._partial = bytearray()
        self._staging = memoryview(bytearray(wire.HEADER.size + wire.MAX_DATA_BYTES))
        self._outgoing = bytearray()
        self._poll = select.epoll()
        self._watchers: dict[int, Callable[[], None]] = {}

    def watch(self, fd: int, events: int, ready: Callable[[], None]) -> None:
        """Call `ready` whenever `fd` may be ready. It must cope with being called when it is not."""
        if fd not in self._watchers:
            self._poll.register(fd, events)
            self._watchers[fd] = ready

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None):
            self._poll.unregister(fd)

    def run(self) -> None:
        while True:
            self._flush()
            for fd, _ in self._poll.poll():
                if ready := self._watchers.get(fd):
                    ready()

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._outgoing += wire.HEADER.pack(kind, number, len(payload))
        self._outgoing += payload

    def forward(self, fd: int, number: int | None, limit: int) -> int | None:
        """Send what `fd` has as DATA, or drop it if there is no stream. Gives its size: 0 at the end, None for now."""
        size = wire.HEADER.size
        try:
            length = os.readv(fd, [self._staging[size : size + limit]])
        except BlockingIOError:
            return None
        except OSError:
            return 0
        if length and number is not None:
            wire.HEADER.pack_into(self._staging, 0, wire.DATA, number, length)
            self._flush()
            self._write(self._staging[: size + length])
        return length

    def reply(self, number: int, **answer: object) -> None:
        self.send(wire.REPLY, number, json.dumps(answer).encode())

    def receive(self) -> Iterator[tuple[int, int, memoryview]]:
        """The frames that have arrived, DATA in pieces as it comes. A payload is valid until the next read."""
        try:
            data = self._landing[: os.readv(self.fd, self._pages if self._busy else self._pages[:1])]
        except BlockingIOError:
            return
        if not data:
            raise SystemExit("the host closed the channel")
        self._busy = len(data) >= _PAGE
        partial, size = self._partial, wire.HEADER.size
        while data:
            if len(partial) < size:
                taken = size - len(partial)
                partial += data[:taken]
                data = data[taken:]
                if len(partial) < size:
                    return
            kind, number, length = wire.HEADER.unpack_from(partial)
            missing = size + length - len(partial)
            piece, data = data[:missing], data[missing:]
            if len(piece) == missing:
                payload = piece if missing == length else memoryview(partial[size:] + piece)
                partial.clear()
                yield kind, number, payload
            elif kind == wire.DATA:
                partial[:] = wire.HEADER.pack(kind, number, missing - len(piece))
                yield kind, number, piece
            else:
                partial += piece

    def _flush(self) -> None:
        if self._outgoing:
            data, self._outgoing = self._outgoing, bytearray()
            self._write(memoryview(data))

    def _write(self, data: memoryview) -> None:
        """Waiting here is safe, because the host always reads."""
        while data:
            try:
                data = data[os.write(self.fd, data) :]
            except BlockingIOError:
                select.select([], [self.fd], [])
