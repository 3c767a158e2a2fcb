"""The proxy's socket plumbing: one end of an HTTP/1.1 connection, and a two-way relay of raw bytes."""

import select
import socket
import ssl
from contextlib import suppress

import h11

from envbuild_core import limits

_CHUNK_BYTES = 256 * 1024
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class HttpPeer:
    """A blocking socket to the guest or to a server, with h11's state machine for the HTTP that is spoken on it.

    `role` is the proxy's own role: it is the guest's server, and a server's client. `early_data` is what has already
    been read from the socket.
    """

    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER], early_data: bytes = b"") -> None:
        self.socket = sock
        self.http = h11.Connection(role, max_incomplete_event_size=limits.MAX_HTTP_HEAD_BYTES)
        if early_data:
            self.http.receive_data(early_data)

    def next_event(self) -> object:
        """Wait for the peer's next h11 event, and return it."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(receive(self.socket))
        return event

    def next_event_for(self, client: "HttpPeer") -> object:
        """Wait for this server's next h11 event on behalf of `client`, and return it.

        If the client hangs up meanwhile, the hang-up is passed on, so that the server stops work on a cancelled
        request. If the server stays silent for `MAX_IDLE_SECONDS`, the connection is ended.
        """
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        poller.register(client.socket, select.POLLRDHUP)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            ready = dict(poller.poll(limits.MAX_IDLE_SECONDS * 1000))
            if not ready:
                shut_down(self.socket, socket.SHUT_RDWR)
            elif self.socket.fileno() not in ready:
                shut_down(self.socket, socket.SHUT_WR)
            self.http.receive_data(receive(self.socket))
        return event

    def send(self, event: h11.Event) -> None:
        """Write an h11 event to the peer."""
        if data := self.http.send(event):
            self.socket.sendall(data)

    def next_cycle(self) -> bool:
        """Get ready for another request on this connection, and return whether it can take one."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    @property
    def unparsed(self) -> bytes:
        """The bytes that were read from the socket beyond the last event."""
        return self.http.trailing_data[0]

    @property
    def is_readable(self) -> bool:
        """Whether a read would return at once. Between two requests, that means that the server has closed."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(0))


def receive(sock: socket.socket) -> bytes:
    """Read one chunk from `sock`. An empty result means that the peer has finished sending."""
    return sock.recv(_CHUNK_BYTES)


def shut_down(sock: socket.socket, how: int) -> None:
    """Shut down one or both directions of a socket, which may be a TLS socket.

    `SSLSocket.shutdown` also drops the TLS layer, so that later reads and writes would bypass it. This keeps the layer.
    """
    socket.socket.shutdown(sock, how)


class _RelayDirection:
    """One direction of a relay. It holds at most one chunk, so a slow target slows the source down."""

    def __init__(self, source: socket.socket, target: socket.socket, pending: bytes) -> None:
        self.source, self.target = source, target
        self.pending = pending
        """The bytes that were read from the source and are not yet written to the target."""
        self.ended = False
        """Whether the source has finished sending."""

    def advance(self) -> bool:
        """Do one write or one read without blocking, and return whether that was possible."""
        with suppress(*_WOULD_BLOCK):
            if self.pending:
                sent = self.target.send(self.pending)
                self.pending = self.pending[sent:]
                return True
            if not self.ended:
                self.pending = receive(self.source)
                if not self.pending:
                    self.ended = True
                    shut_down(self.target, socket.SHUT_WR)
                return True
        return False


def relay(guest: socket.socket, server: socket.socket, to_server: bytes, to_guest: bytes) -> None:
    """Pass bytes both ways until the server has finished, either side has gone, or nothing moves for too long.

    `to_server` and `to_guest` are bytes that were already read, and are sent first.
    """
    upload, download = _RelayDirection(guest, server, to_server), _RelayDirection(server, guest, to_guest)
    guest.setblocking(False)
    server.setblocking(False)
    while not download.ended:
        uploaded, downloaded = upload.advance(), download.advance()
        if uploaded or downloaded:
            continue
        poller = select.poll()
        _register(poller, read_by=upload, written_by=download)
        _register(poller, read_by=download, written_by=upload)
        ready = dict(poller.poll(limits.MAX_IDLE_SECONDS * 1000))
        guest_is_gone = upload.ended and ready.get(guest.fileno(), 0) & (select.POLLHUP | select.POLLERR)
        if not ready or guest_is_gone:
            return


def _register(poller: "select.poll", *, read_by: _RelayDirection, written_by: _RelayDirection) -> None:
    """Have `poller` wait on the socket that one direction of a relay reads and the other writes."""
    if read_by.pending and not written_by.pending:
        # `poll` always reports a hang-up, but this socket's must wait until what was read from it has been sent on.
        return
    events = 0
    if not read_by.pending and not read_by.ended:
        events |= select.POLLIN
    if written_by.pending:
        events |= select.POLLOUT
    poller.register(read_by.source, events)
