"""One connection from the guest.

A plain request is checked and forwarded. After CONNECT, TLS is passed through once its server name matches, unless
the host has a credential: then the proxy ends TLS itself. Inside a tunnel anything but TLS is read as HTTP for that
same host. Whatever is forwarded has been parsed and written afresh, so the server cannot read it differently.
"""

import re
import socket
import ssl
from contextlib import ExitStack, suppress

import h11

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_runtime.egress import client_hello, rules, secrets, transport, upstream
from envbuild_runtime.egress.proxy_state import Gateway
from envbuild_runtime.egress.rules import Denied, Destination, Stop
from envbuild_runtime.egress.secrets import Headers
from envbuild_runtime.egress.transport import HttpPeer
from envbuild_runtime.egress.upstream import Route

_ABSOLUTE = re.compile(r"(?P<scheme>https?)://(?P<authority>[^/?#]*)(?P<path>.*)", re.IGNORECASE)
_NOT_FORWARDED = (b"host", b"expect", b"proxy-authorization", b"proxy-connection")
_ACCESS_DENIED_ALERT = b"\x15\x03\x03\x00\x02\x02\x31"
_LINGER_SECONDS = 2


class Connection:
    def __init__(self, sock: socket.socket, gateway: Gateway) -> None:
        self._gateway = gateway
        self._guest = HttpPeer(gateway.watch(sock), h11.SERVER)
        self._destination: Destination | None = None
        self._route: Route | None = None
        self._tunnel_is_tls: bool | None = None
        """None until there has been a CONNECT."""
        self._server: HttpPeer | None = None
        self._owned = ExitStack()

    def serve(self) -> None:
        self._guest.socket.settimeout(limits.MAX_IDLE_SECONDS)
        with self._owned, suppress(OSError, h11.ProtocolError, EnvbuildError):
            try:
                while isinstance(request := self._next_request(), h11.Request) and self._answer(request):
                    pass
            except Stop as stop:
                self._gateway.journal.stopped(self._destination, stop)
                self._explain(stop)
            finally:
                self._drop_server()

    def _next_request(self) -> object:
        try:
            return self._guest.next_event()
        except h11.RemoteProtocolError:
            raise Denied("the proxy carries only well-formed HTTP and TLS") from None

    def _answer(self, request: h11.Request) -> bool:
        """Whether the connection goes on."""
        if request.method != b"CONNECT":
            return self._forward(request)
        if self._tunnel_is_tls is not None:
            raise Denied("CONNECT is not allowed inside a tunnel")
        return self._connect(self._route_to(Destination.parse(request.target.decode(), 443)))

    def _route_to(self, destination: Destination) -> Route:
        self._destination = destination
        if self._route is None or self._route.destination != destination:
            self._drop_server()
            self._route = self._gateway.router.route(destination)
        return self._route

    def _connect(self, route: Route) -> bool:
        if not isinstance(self._next_request(), h11.EndOfMessage):
            raise Denied("CONNECT cannot have a body")
        intercept = self._gateway.intercepts(route.destination)
        if not intercept and route.destination.port != 80:  # dialled now, while a failure can still be explained
            self._server = HttpPeer(self._gateway.watch(upstream.dial(route, tunnel=True)), h11.CLIENT)
        self._guest.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
        sock, early = self._guest.socket, self._guest.http.trailing_data[0]
        first = early[:1] or sock.recv(1, socket.MSG_PEEK)
        self._tunnel_is_tls = first == client_hello.HANDSHAKE
        if not self._tunnel_is_tls:
            if route.proxy:
                self._drop_server()
            self._guest = HttpPeer(sock, h11.SERVER, early)
        elif not intercept:
            self._pass_through(route, early)
            return False
        elif early:
            raise Denied("TLS began before the answer to CONNECT")
        else:
            self._guest = HttpPeer(self._end_tls(route.destination), h11.SERVER)
        return True

    def _pass_through(self, route: Route, early: bytes) -> None:
        sock = self._guest.socket
        server_name, data = client_hello.read_hello(early, lambda: transport.receive(sock))
        rules.check_server_name(route.destination, server_name)
        self._gateway.journal.allowed(route.destination, method="CONNECT", **_way(route))
        self._server = self._server or HttpPeer(self._gateway.watch(upstream.dial(route, tunnel=True)), h11.CLIENT)
        transport.relay(sock, self._server.socket, data, b"")

    def _end_tls(self, destination: Destination) -> ssl.SSLSocket:
        assert self._gateway.authority
        denials: list[Denied] = []

        def check(_socket: object, server_name: str | None, _context: object) -> int | None:
            try:
                rules.check_server_name(destination, server_name)
            except Denied as denial:
                denials.append(denial)
            return ssl.ALERT_DESCRIPTION_ACCESS_DENIED if denials else None

        context = self._gateway.authority.server_context(destination)
        context.sni_callback = check
        try:
            return self._owned.enter_context(context.wrap_socket(self._guest.socket.dup(), server_side=True))
        except ssl.SSLError as error:
            failure = Stop(f"the guest's TLS handshake for {destination} failed: {error.reason}")
            raise denials[0] if denials else failure from None

    def _forward(self, request: h11.Request) -> bool:
        route, path, is_tls = self._aim(request)
        headers, credentials = self._headers(request, route, path, is_tls)
        method = request.method[:20].decode()
        self._gateway.journal.allowed(route.destination, method=method, **_way(route), **credentials)
        server = self._server_for(route, is_tls)
        if route.proxy and not is_tls:
            path, headers = f"http://{route.destination}{path}", headers + route.proxy_headers
        try:
            outgoing = h11.Request(method=request.method, target=path, headers=headers)
        except h11.LocalProtocolError:  # its message would quote the header
            raise Stop("a header is not valid once its credential is in it") from None
        self._send_request(server, outgoing)
        return self._pass_response(server, route.destination)

    def _aim(self, request: h11.Request) -> tuple[Route, str, bool]:
        """Where a request goes, its path there, and whether over TLS."""
        target, is_tls = request.target.decode(), self._tunnel_is_tls
        if is_tls is not None and self._route:
            if not target.startswith("/"):
                raise Denied("a request inside a tunnel must name only a path")
            route = self._route
        elif url := _ABSOLUTE.fullmatch(target):
            is_tls = url["scheme"].lower() == "https"
            target = url["path"] if url["path"].startswith("/") else "/" + url["path"]
            route = self._route_to(Destination.parse(url["authority"], 443 if is_tls else 80))
        else:
            raise Denied("this is the sandbox's proxy, and a request to it must name a whole http:// address")
        for name, value in request.headers:
            if name == b"host":
                rules.check_host_header(route.destination, value.decode("ascii", "replace"))
        return route, target, is_tls

    def _headers(
        self, request: h11.Request, route: Route, path: str, is_tls: bool
    ) -> tuple[Headers, dict[str, object]]:
        """The headers to forward, and for the log the names of the credentials that went into them."""
        destination, names = route.destination, {name for name, _ in request.headers}
        if {b"content-length", b"transfer-encoding"} <= names:
            raise Denied("a request cannot have both Content-Length and Transfer-Encoding")
        headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _NOT_FORWARDED]
        headers, used = secrets.fill_in(headers, self._gateway.secrets_for(destination), is_tls=is_tls)
        if used and request.method.upper() in (b"TRACE", b"TRACK"):
            raise Denied("TRACE would send a secret back")
        credentials: dict[str, object] = {"secrets": used} if used else {}
        for login in self._gateway.logins_for(destination, is_tls=is_tls):
            if b"authorization" not in names and login.covers(request.method, path):
                headers.append((b"Authorization", login.authorization.encode()))
                credentials["login"] = login.alias
                break
        host = str(destination).removesuffix(":443" if is_tls else ":80")
        return [(b"Host", host.encode()), *headers], credentials

    def _server_for(self, route: Route, is_tls: bool) -> HttpPeer:
        if self._server and (self._server.has_news or isinstance(self._server.socket, ssl.SSLSocket) != is_tls):
            self._drop_server()
        if self._server is None:
            sock = upstream.dial(route, tunnel=is_tls)
            self._server = HttpPeer(self._gateway.watch(self._begin_tls(sock, route) if is_tls else sock), h11.CLIENT)
        return self._server

    def _begin_tls(self, sock: socket.socket, route: Route) -> ssl.SSLSocket:
        sock.settimeout(limits.MAX_CONNECT_SECONDS)
        try:
            secured = self._gateway.client_context.wrap_socket(sock, server_hostname=route.destination.host)
        except ssl.SSLCertVerificationError as error:
            raise Stop(
                f"the certificate of {route.destination} is not trusted: {error.verify_message}",
                hint="for a company's own authority, set SSL_CERT_FILE on the host",
            ) from None
        except OSError as error:
            raise Stop(f"TLS with {route.destination} failed: {error.strerror or error}") from None
        secured.settimeout(limits.MAX_IDLE_SECONDS)
        return secured

    def _send_request(self, server: HttpPeer, request: h11.Request) -> None:
        if self._guest.http.they_are_waiting_for_100_continue:
            self._guest.send(h11.InformationalResponse(status_code=100, reason=b"Continue", headers=[]))
        event: h11.Event = request
        while True:
            try:
                server.send(event)
            except OSError:
                return  # a server may refuse an upload, and hang up, before it has read it
            if isinstance(event, h11.EndOfMessage):
                return
            following = self._next_request()
            event = following if isinstance(following, h11.Data) else h11.EndOfMessage()

    def _pass_response(self, server: HttpPeer, destination: Destination) -> bool:
        event = None
        while not isinstance(event, h11.EndOfMessage):
            try:
                event = server.next_event_for(self._guest)
            except (OSError, h11.RemoteProtocolError):
                event = None
            if isinstance(event, h11.Response | h11.InformationalResponse):
                self._guest.send(type(event)(status_code=event.status_code, reason=event.reason, headers=event.headers))
                if event.status_code == 101:
                    to_server, to_guest = (peer.http.trailing_data[0] for peer in (self._guest, server))
                    transport.relay(self._guest.socket, server.socket, to_server, to_guest)
                    return False
            elif isinstance(event, h11.Data | h11.EndOfMessage):
                self._guest.send(event)
            else:
                raise Stop(f"{destination} hung up, or did not answer in HTTP")
        if not server.next_cycle():
            self._drop_server()
        return self._guest.next_cycle()

    def _explain(self, stop: Stop) -> None:
        """The reason is in the status line as well as the body, since that is all that clients show of a CONNECT."""
        sock, state = self._guest.socket, self._guest.http.our_state
        if state is h11.SWITCHED_PROTOCOL:
            sock.sendall(_ACCESS_DENIED_ALERT)
        elif state in (h11.IDLE, h11.SEND_RESPONSE):
            reason = f"envbuild: {stop}".encode("unicode_escape")
            head = b"Content-Type: text/plain\r\nConnection: close\r\nContent-Length: %d" % (len(reason) + 1)
            sock.sendall(b"HTTP/1.1 %d %s\r\n%s\r\n\r\n%s\n" % (stop.status, reason, head, reason))
        # Closing with unread bytes would reset the connection, and the answer could be lost.
        socket.socket.shutdown(sock, socket.SHUT_WR)
        sock.settimeout(_LINGER_SECONDS)
        for _ in range(64):
            if not transport.receive(sock):
                return

    def _drop_server(self) -> None:
        if self._server:
            self._server.socket.close()
        self._server = None


def _way(route: Route) -> dict[str, object]:
    return {"addresses": route.addresses[:8], **({"proxy": route.proxy.url} if route.proxy else {})}
