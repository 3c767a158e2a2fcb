"""The way from the host to an allowed destination: straight to its address, or through the company's proxy."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.net.endpoints import Endpoint
from envbuild_runtime.egress.rules import Allowlist, Destination, Stop, scope_of
from envbuild_runtime.egress.secrets import Headers
from envbuild_runtime.egress.transport import HttpPeer


@dataclass(frozen=True)
class Route:
    destination: Destination
    addresses: tuple[str, ...]
    """What the name resolved to and the rules let pass. It is never looked up again."""
    proxy: Endpoint | None = field(repr=False)

    @property
    def proxy_headers(self) -> Headers:
        login = self.proxy and self.proxy.authorization
        return [(b"Proxy-Authorization", login.encode())] if login else []


class Router:
    def __init__(self, allowlist: Allowlist, index_proxies: Mapping[Destination, str]) -> None:
        self._allowlist = allowlist
        self._index_proxies = index_proxies
        self._proxies = getproxies_environment()

    def route(self, destination: Destination) -> Route:
        """A name is checked before it is looked up, and its addresses afterwards."""
        self._allowlist.check_name(destination)
        proxy = self._proxy_for(destination)
        try:
            resolved = [destination.host] if destination.is_address else _resolve(destination)
        except OSError as error:
            if proxy is None:
                raise Stop(f"cannot resolve {destination.host}: {error.strerror or error}") from None
            return Route(destination, (), proxy)  # on many company networks only the proxy can
        addresses = self._allowlist.usable(destination, resolved)
        is_here = all(scope_of(address) == "loopback" for address in addresses)
        return Route(destination, tuple(addresses), None if is_here else proxy)

    def _proxy_for(self, destination: Destination) -> Endpoint | None:
        schemes = ("http", "https", "all") if destination.port == 80 else ("https", "http", "all")
        url = self._index_proxies.get(destination) or next(filter(None, map(self._proxies.get, schemes)), None)
        if not url or proxy_bypass_environment(str(destination), self._proxies):
            return None
        try:
            proxy = Endpoint.parse(url if "://" in url else f"http://{url}")
        except EnvbuildError:
            raise Stop("the address of the host's proxy is not a valid URL") from None
        if not proxy.url.startswith("http://"):
            raise Stop("the address of the host's proxy must start with http://")
        return proxy


def dial(route: Route, *, tunnel: bool) -> socket.socket:
    """A connection to the destination; without `tunnel`, to the company's proxy if there is one."""
    try:
        if route.proxy is None:
            return _connect(route.addresses, route.destination.port)
        place = urlsplit(route.proxy.url)
        sock = socket.create_connection((place.hostname or "", place.port or 80), limits.MAX_CONNECT_SECONDS)
    except OSError as error:
        target = "the host's proxy" if route.proxy else route.destination
        raise Stop(f"cannot connect to {target}: {error.strerror or error}") from None
    try:
        if tunnel:
            _open_tunnel(sock, route)
    except BaseException:
        sock.close()
        raise
    sock.settimeout(limits.MAX_IDLE_SECONDS)
    return sock


def _resolve(destination: Destination) -> list[str]:
    answers = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]).partition("%")[0] for answer in answers))


def _connect(addresses: tuple[str, ...], port: int) -> socket.socket:
    failure = OSError("it has no address")
    for address in addresses:
        sock = None
        try:
            sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            sock.settimeout(max(limits.MAX_CONNECT_SECONDS / len(addresses), 4))
            sock.connect((address, port))
        except OSError as error:
            failure = error
            if sock:
                sock.close()
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.settimeout(limits.MAX_IDLE_SECONDS)
            return sock
    raise failure


def _open_tunnel(sock: socket.socket, route: Route) -> None:
    proxy, target = HttpPeer(sock, h11.CLIENT), str(route.destination).encode()
    try:
        proxy.send(h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *route.proxy_headers]))
        proxy.send(h11.EndOfMessage())
        answer = proxy.next_event()
    except (OSError, h11.ProtocolError):
        answer = None
    if not isinstance(answer, h11.Response) or answer.status_code // 100 != 2:
        said = f"answered {answer.status_code}" if isinstance(answer, h11.Response) else "gave no answer"
        raise Stop(f"the host's proxy {said} for {route.destination}")
