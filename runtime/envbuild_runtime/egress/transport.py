"""Bytes on sockets: one side of an HTTP/1.1 exchange, and a two-way relay."""

import select
import socket
import ssl
from contextlib import suppress

import h11

from envbuild_core import limits

_PIECE_BYTES = 256 * 1024
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class HttpPeer:
    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER], early: bytes = b"") -> None:
        self.socket = sock
        self.http = h11.Connection(role, max_incomplete_event_size=limits.MAX_HTTP_HEAD_BYTES)
        if early:
            self.http.receive_data(early)

    def next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(receive(self.socket))
        return event

    def next_event_for(self, asker: "HttpPeer") -> object:
        """As `next_event`, but an asker that hangs up meanwhile does so here too, which ends a cancelled request."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        poller.register(asker.socket, select.POLLRDHUP)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            ready = dict(poller.poll(limits.MAX_IDLE_SECONDS * 1000))
            if self.socket.fileno() not in ready:
                socket.socket.shutdown(self.socket, socket.SHUT_WR if ready else socket.SHUT_RDWR)
            self.http.receive_data(receive(self.socket))
        return event

    def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self.socket.sendall(data)

    def next_cycle(self) -> bool:
        """Make ready for another request, if the connection can take one."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    @property
    def has_news(self) -> bool:
        """Whether a read would not wait. Between requests that means that the other side has closed."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0))


def receive(sock: socket.socket) -> bytes:
    return sock.recv(_PIECE_BYTES)


class _Flow:
    """One direction of a relay. It holds at most one piece."""

    def __init__(self, source: socket.socket, target: socket.socket, pending: bytes) -> None:
        self.source, self.target = source, target
        self.pending = pending
        self.ended = False

    def advance(self) -> bool:
        with suppress(*_NOT_YET):
            if self.pending:
                self.pending = self.pending[self.target.send(self.pending) :]
                return True
            if not self.ended:
                self.pending = receive(self.source)
                if not self.pending:
                    self.ended = True
                    socket.socket.shutdown(self.target, socket.SHUT_WR)
                return True
        return False


def relay(guest: socket.socket, server: socket.socket, to_server: bytes, to_guest: bytes) -> None:
    """Pass bytes both ways until the server has finished, either side has gone, or nothing moves for too long."""
    up, down = _Flow(guest, server, to_server), _Flow(server, guest, to_guest)
    guest.setblocking(False)
    server.setblocking(False)
    while not down.ended:
        if up.advance() | down.advance():
            continue
        poller = select.poll()
        for outgoing, incoming in ((up, down), (down, up)):
            reads = 0 if outgoing.pending or outgoing.ended else select.POLLIN
            poller.register(outgoing.source, reads | (select.POLLOUT if incoming.pending else 0))
            if outgoing.pending and not incoming.pending:
                poller.unregister(outgoing.source)  # a hang-up there must wait until what was read has gone out
        ready = dict(poller.poll(limits.MAX_IDLE_SECONDS * 1000))
        if not ready or (up.ended and ready.get(guest.fileno(), 0) & (select.POLLHUP | select.POLLERR)):
            return
