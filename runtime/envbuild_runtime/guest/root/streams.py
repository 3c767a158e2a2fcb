"""Streams between a descriptor in the guest and the host. Each owns its descriptor, and neither ever blocks."""

import os
import select
from collections.abc import Callable

from . import wire
from .channel import Port

LARGEST_PIPE = 1 << 20


class Stream:
    def __init__(self, port: Port, table: "dict[int, Stream]", number: int, fd: int) -> None:
        self.port, self.table, self.number, self.fd = port, table, number, fd
        os.set_blocking(fd, False)
        table[number] = self

    def handle(self, kind: int, payload: memoryview) -> None:
        raise NotImplementedError

    def release(self) -> None:
        """The command is over: end the stream, though a process that it left behind may hold the other end."""
        raise NotImplementedError

    def _close(self) -> None:
        self.port.unwatch(self.fd)
        os.close(self.fd)


class Source(Stream):
    """Sends what it reads."""

    def __init__(self, port: Port, table: dict[int, Stream], number: int, fd: int, window: int) -> None:
        super().__init__(port, table, number, fd)
        self._credit = window
        self._last_bytes: int | None = None
        port.watch(fd, select.EPOLLIN, self._read)

    def handle(self, kind: int, payload: memoryview) -> None:
        if kind == wire.CREDIT:
            self._credit += wire.COUNT.unpack(payload)[0]
            self.port.watch(self.fd, select.EPOLLIN, self._read)
            self._drain()
        else:
            self._end()
            self._close()

    def release(self) -> None:
        self._last_bytes = LARGEST_PIPE
        self._drain()

    def _drain(self) -> None:
        """Once released, send what was waiting. Later output is dropped, so that its writer lives on."""
        while self._last_bytes is not None and self._credit and self.table.get(self.number) is self:
            self._read()

    def _read(self) -> None:
        if not self._credit:
            return
        size = self.port.forward(self.fd, self.number, self._credit)
        if size == 0:
            self._end()
            self._close()
            return
        self._credit -= size or 0
        if not self._credit:
            self.port.unwatch(self.fd)
        if self._last_bytes is not None:
            self._last_bytes = self._last_bytes - size if size else 0
            if self._last_bytes <= 0:
                self._end()
                self.port.unwatch(self.fd)
                self.port.watch(self.fd, select.EPOLLIN, self._discard)

    def _discard(self) -> None:
        if self.port.forward(self.fd, None, LARGEST_PIPE) == 0:
            self._close()

    def _end(self) -> None:
        del self.table[self.number]
        self.port.send(wire.EOF, self.number)


class Sink(Stream):
    """Writes what it receives. `finish` passes the end on, where closing the descriptor does not."""

    def __init__(
        self,
        port: Port,
        table: dict[int, Stream],
        number: int,
        fd: int,
        window: int,
        finish: Callable[[int], object] | None = None,
    ) -> None:
        super().__init__(port, table, number, fd)
        self._window, self._finish = window, finish
        self._waiting: list[memoryview] = []
        self._written = 0
        self._ended = False

    def handle(self, kind: int, payload: memoryview) -> None:
        if kind == wire.EOF:
            self._ended = True
        elif payload:
            self._waiting.append(payload)
        if len(self._waiting) <= 1:
            self._write()
        if payload and self._waiting:
            self._waiting[-1] = memoryview(bytes(self._waiting[-1]))  # the port is about to use its buffer again

    def release(self) -> None:
        self._waiting.clear()
        del self.table[self.number]
        self.port.send(wire.STOP, self.number)
        self._close()

    def _write(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                written = os.write(self.fd, waiting[0])
                self._written += written
                if written < len(waiting[0]):
                    waiting[0] = waiting[0][written:]
                    break
                del waiting[0]
            if self._ended and not waiting and self._finish:
                self._finish(self.fd)
        except BlockingIOError:
            pass
        except OSError:
            self.release()
            return
        if self._written >= self._window // 4:
            self.port.send(wire.CREDIT, self.number, wire.COUNT.pack(self._written))
            self._written = 0
        if waiting:
            self.port.watch(self.fd, select.EPOLLOUT, self._write)
        elif self._ended:
            self.release()
        else:
            self.port.unwatch(self.fd)
