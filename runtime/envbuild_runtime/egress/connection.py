"""Serves one connection from the guest to the proxy.

A request that names a whole URL is checked and forwarded. A CONNECT request opens a tunnel to an allowed host, and the
first byte that the guest sends into the tunnel decides what happens next:

- TLS is passed through unread, once its server name matches the host.
- If the host has a secret or a login, TLS is intercepted instead. The proxy terminates it, and forwards each request
  inside it over a TLS connection of its own.
- Anything else is read as plain HTTP for that same host.
"""

import re
import socket
import ssl
from contextlib import ExitStack, suppress

import h11

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_runtime.egress import client_hello, forwarding, rules, transport, upstream
from envbuild_runtime.egress.proxy_state import ProxyState
from envbuild_runtime.egress.rules import Destination, EgressDeniedError, EgressError
from envbuild_runtime.egress.transport import HttpPeer
from envbuild_runtime.egress.upstream import Route

_ABSOLUTE_URL = re.compile(r"(?P<scheme>https?)://(?P<authority>[^/?#]*)(?P<path>.*)", re.IGNORECASE)
_ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"  # A TLS record that holds the fatal alert `access_denied`.
_DRAIN_SECONDS = 2
_MAX_DRAIN_READS = 64


class ProxyConnection:
    """One connection from the guest, and the connection to a server that its requests are using."""

    def __init__(self, sock: socket.socket, state: ProxyState) -> None:
        self._state = state
        self._guest = HttpPeer(state.track(sock), h11.SERVER)
        self._destination: Destination | None = None
        """The last destination that the guest asked for, whether or not it was allowed."""
        self._route: Route | None = None
        self._tunnel_is_tls: bool | None = None
        """Whether the tunnel carries TLS. It is None until a CONNECT has opened a tunnel."""
        self._server: HttpPeer | None = None
        self._cleanup = ExitStack()

    def serve(self) -> None:
        """Answer requests until the connection ends. A request that is denied or fails is logged, and ends it."""
        self._guest.socket.settimeout(limits.MAX_IDLE_SECONDS)
        with self._cleanup, suppress(OSError, h11.ProtocolError, EnvbuildError):
            try:
                while isinstance(request := forwarding.next_guest_event(self._guest), h11.Request):
                    if not self._answer(request):
                        break
            except EgressError as error:
                self._state.decisions.record_error(self._destination, error)
                self._send_error(error)
            finally:
                self._close_server()

    def _answer(self, request: h11.Request) -> bool:
        """Answer one request, and return whether another may follow it."""
        if request.method != b"CONNECT":
            return self._forward(request)
        if self._tunnel_is_tls is not None:
            raise EgressDeniedError("CONNECT is not allowed inside a tunnel")
        return self._open_tunnel(self._route_to(Destination.parse(request.target.decode(), 443)))

    def _route_to(self, destination: Destination) -> Route:
        """Check and resolve `destination`, unless the previous request went there too."""
        self._destination = destination
        if self._route is None or self._route.destination != destination:
            self._close_server()
            self._route = self._state.router.route(destination)
        return self._route

    def _open_tunnel(self, route: Route) -> bool:
        """Answer a CONNECT, and return whether there are requests to read inside the tunnel."""
        if not isinstance(forwarding.next_guest_event(self._guest), h11.EndOfMessage):
            raise EgressDeniedError("CONNECT cannot have a body")
        intercept = self._state.intercepts(route.destination)
        if not intercept and route.destination.port != 80:
            # This will probably be passed through. Connect now, while a failure can still be reported in HTTP.
            self._server = self._dial_tunnel(route)
        self._guest.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))

        sock, early_data = self._guest.socket, self._guest.unparsed
        first_byte = early_data[:1] or sock.recv(1, socket.MSG_PEEK)
        self._tunnel_is_tls = first_byte == client_hello.HANDSHAKE_RECORD
        if not self._tunnel_is_tls:
            if route.proxy:  # Plain HTTP goes to the host's proxy as requests, and not through a tunnel.
                self._close_server()
            self._guest = HttpPeer(sock, h11.SERVER, early_data)
            return True
        if not intercept:
            self._pass_tls_through(route, early_data)
            return False
        if early_data:  # `ssl` reads from the socket, so it would miss these bytes.
            raise EgressDeniedError("TLS began before the answer to CONNECT")
        self._guest = HttpPeer(self._terminate_tls(route.destination), h11.SERVER)
        return True

    def _dial_tunnel(self, route: Route) -> HttpPeer:
        return HttpPeer(self._state.track(upstream.dial(route, tunnel=True)), h11.CLIENT)

    def _pass_tls_through(self, route: Route, early_data: bytes) -> None:
        """Check the server name in the guest's ClientHello, and then relay bytes until the connection ends."""
        sock = self._guest.socket
        server_name, received = client_hello.read_hello(early_data, lambda: transport.receive(sock))
        rules.check_server_name(route.destination, server_name)
        self._state.decisions.record_allowed(route.destination, method="CONNECT", **route.log_fields)
        if self._server is None:
            self._server = self._dial_tunnel(route)
        transport.relay(sock, self._server.socket, received, b"")

    def _terminate_tls(self, destination: Destination) -> ssl.SSLSocket:
        """Complete the guest's TLS handshake in the place of `destination`, and return the socket to the guest."""
        assert self._state.authority
        denials: list[EgressDeniedError] = []

        # `ssl` does not pass on an exception from its callback, so a denial is kept until the handshake has failed.
        def check(_socket: object, server_name: str | None, _context: object) -> int | None:
            try:
                rules.check_server_name(destination, server_name)
            except EgressDeniedError as denial:
                denials.append(denial)
            return ssl.ALERT_DESCRIPTION_ACCESS_DENIED if denials else None

        context = self._state.authority.server_context(destination)
        context.sni_callback = check
        try:
            return self._cleanup.enter_context(context.wrap_socket(self._guest.socket.dup(), server_side=True))
        except ssl.SSLError as error:
            if denials:
                raise denials[0] from None
            raise EgressError(f"the guest's TLS handshake for {destination} failed: {error.reason}") from None

    def _forward(self, request: h11.Request) -> bool:
        """Forward one request and its response, and return whether another request may follow."""
        route, path, is_tls = self._check_target(request)
        headers, credentials = forwarding.outgoing_headers(request, route.destination, path, self._state, is_tls=is_tls)
        method = request.method[:20].decode()
        self._state.decisions.record_allowed(route.destination, method=method, **route.log_fields, **credentials)

        server = self._server_for(route, is_tls)
        if route.proxy and not is_tls:
            path = f"http://{route.destination}{path}"
            headers += route.proxy_headers
        try:
            outgoing = h11.Request(method=request.method, target=path, headers=headers)
        except h11.LocalProtocolError:  # h11's own message would quote the header, and with it the credential.
            raise EgressError("a header is not valid once its credential is in it") from None
        forwarding.send_request(outgoing, self._guest, server)
        if not forwarding.pass_response(server, self._guest, route.destination):
            return False
        if not server.next_cycle():
            self._close_server()
        return self._guest.next_cycle()

    def _check_target(self, request: h11.Request) -> tuple[Route, str, bool]:
        """Check where a request is going. Return its route, its path on the server, and whether it needs TLS."""
        target = request.target.decode()
        if self._tunnel_is_tls is not None and self._route:
            if not target.startswith("/"):
                raise EgressDeniedError("a request inside a tunnel must name only a path")
            route, path, is_tls = self._route, target, self._tunnel_is_tls
        elif url := _ABSOLUTE_URL.fullmatch(target):
            is_tls = url["scheme"].lower() == "https"
            path = url["path"] if url["path"].startswith("/") else "/" + url["path"]
            route = self._route_to(Destination.parse(url["authority"], 443 if is_tls else 80))
        else:
            raise EgressDeniedError(
                "this is the sandbox's proxy, and a request to it must name a whole http:// address"
            )
        for name, value in request.headers:
            if name == b"host":
                rules.check_host_header(route.destination, value.decode("ascii", "replace"))
        return route, path, is_tls

    def _server_for(self, route: Route, is_tls: bool) -> HttpPeer:
        """Return a connection to the server: the previous request's if it can be used again, or else a new one."""
        if self._server:
            server_is_tls = isinstance(self._server.socket, ssl.SSLSocket)
            if self._server.is_readable or server_is_tls != is_tls:
                self._close_server()
        if self._server is None:
            sock = upstream.dial(route, tunnel=is_tls)
            if is_tls:
                sock = self._start_tls(sock, route.destination)
            self._server = HttpPeer(self._state.track(sock), h11.CLIENT)
        return self._server

    def _start_tls(self, sock: socket.socket, destination: Destination) -> ssl.SSLSocket:
        """Do the TLS handshake with the real server, and verify its certificate."""
        sock.settimeout(limits.MAX_CONNECT_SECONDS)
        try:
            secured = self._state.client_context.wrap_socket(sock, server_hostname=destination.host)
        except ssl.SSLCertVerificationError as error:
            raise EgressError(
                f"the certificate of {destination} is not trusted: {error.verify_message}",
                hint="to trust a company's own certificate authority, set SSL_CERT_FILE on the host",
            ) from None
        except OSError as error:
            raise EgressError(f"TLS with {destination} failed: {error.strerror or error}") from None
        secured.settimeout(limits.MAX_IDLE_SECONDS)
        return secured

    def _send_error(self, error: EgressError) -> None:
        """Tell the guest why its request was stopped, unless a response has already begun."""
        sock, http_state = self._guest.socket, self._guest.http.our_state
        if http_state is h11.SWITCHED_PROTOCOL:
            sock.sendall(_ACCESS_DENIED_ALERT)
        elif http_state in (h11.IDLE, h11.SEND_RESPONSE):
            # The reason is in the status line as well as the body, since clients show no more of a failed CONNECT.
            reason = f"envbuild: {error}".encode("unicode_escape")
            head = b"Content-Type: text/plain\r\nConnection: close\r\nContent-Length: %d" % (len(reason) + 1)
            sock.sendall(b"HTTP/1.1 %d %s\r\n%s\r\n\r\n%s\n" % (error.status, reason, head, reason))
        # Closing with unread bytes would reset the connection and could lose the answer, so read them first.
        transport.shut_down(sock, socket.SHUT_WR)
        sock.settimeout(_DRAIN_SECONDS)
        for _ in range(_MAX_DRAIN_READS):
            if not transport.receive(sock):
                return

    def _close_server(self) -> None:
        if self._server:
            self._server.socket.close()
        self._server = None
