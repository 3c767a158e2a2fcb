"""Connects the host to an allowed destination, either directly or through the host's own proxy.

"The host's proxy" is the one that `https_proxy` and similar settings name on the host, as on a company's network.
"""

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import h11

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.net.endpoints import Endpoint
from envbuild_runtime.egress.rules import Allowlist, Destination, EgressError, scope_of
from envbuild_runtime.egress.secrets import Headers
from envbuild_runtime.egress.transport import HttpPeer


@dataclass(frozen=True)
class Route:
    """A destination that has passed the rules, and the way to reach it."""

    destination: Destination
    addresses: tuple[str, ...]
    """The addresses that the rules let pass. Connecting uses these, so a later DNS answer cannot evade the check.

    It is empty when only the host's proxy can resolve the name.
    """
    proxy: Endpoint | None = field(repr=False)
    """The host's proxy, or None for a direct connection."""

    @property
    def proxy_headers(self) -> Headers:
        """The header that logs in to the host's proxy, if that proxy has a login."""
        if self.proxy and self.proxy.authorization:
            return [(b"Proxy-Authorization", self.proxy.authorization.encode())]
        return []

    @property
    def log_fields(self) -> dict[str, object]:
        """The fields that describe this route in the audit log."""
        fields: dict[str, object] = {"addresses": self.addresses[:8]}
        if self.proxy:
            fields["proxy"] = self.proxy.url
        return fields


class Router:
    """Turns a destination into a route, by applying the allowlist, DNS and the host's proxy settings."""

    def __init__(self, allowlist: Allowlist, index_proxies: Mapping[Destination, str]) -> None:
        self._allowlist = allowlist
        self._index_proxies = index_proxies
        self._proxies = getproxies_environment()

    def route(self, destination: Destination) -> Route:
        """Return the route to `destination`, or raise `EgressError`.

        The name is checked before it is looked up, so the guest cannot leak data through DNS queries for other names.
        """
        self._allowlist.check_name(destination)
        proxy = self._proxy_for(destination)
        try:
            resolved = [destination.host] if destination.is_address else _resolve(destination)
        except OSError as error:
            if proxy is None:
                raise EgressError(f"cannot resolve {destination.host}: {error.strerror or error}") from None
            return Route(destination, (), proxy)  # On many company networks, only the proxy can resolve outside names.
        addresses = self._allowlist.usable_addresses(destination, resolved)
        is_loopback = all(scope_of(address) == "loopback" for address in addresses)
        return Route(destination, tuple(addresses), None if is_loopback else proxy)

    def _proxy_for(self, destination: Destination) -> Endpoint | None:
        """Return the host's proxy for `destination`: its index's own, or else the one that the environment names."""
        schemes = ("http", "https", "all") if destination.port == 80 else ("https", "http", "all")
        url = self._index_proxies.get(destination) or next(filter(None, map(self._proxies.get, schemes)), None)
        if not url or proxy_bypass_environment(str(destination), self._proxies):
            return None
        try:
            proxy = Endpoint.parse(url if "://" in url else f"http://{url}")
        except EnvbuildError:
            raise EgressError("the address of the host's proxy is not a valid URL") from None
        if not proxy.url.startswith("http://"):
            raise EgressError("the address of the host's proxy must start with http://")
        return proxy


def dial(route: Route, *, tunnel: bool) -> socket.socket:
    """Open a connection along `route`.

    If the route has a proxy, `tunnel` asks that proxy to CONNECT to the destination. Without `tunnel`, the socket talks
    to the proxy itself, and each request on it must name a whole URL.
    """
    try:
        if route.proxy is None:
            return _connect(route.addresses, route.destination.port)
        proxy_url = urlsplit(route.proxy.url)
        sock = socket.create_connection((proxy_url.hostname or "", proxy_url.port or 80), limits.MAX_CONNECT_SECONDS)
    except OSError as error:
        target = "the host's proxy" if route.proxy else route.destination
        raise EgressError(f"cannot connect to {target}: {error.strerror or error}") from None
    try:
        if tunnel:
            _open_tunnel(sock, route)
    except BaseException:
        sock.close()
        raise
    sock.settimeout(limits.MAX_IDLE_SECONDS)
    return sock


def _resolve(destination: Destination) -> list[str]:
    """Look a name up, and return its distinct addresses without their IPv6 zones."""
    answers = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]).partition("%")[0] for answer in answers))


def _connect(addresses: tuple[str, ...], port: int) -> socket.socket:
    """Connect to the first of `addresses` that accepts, giving each a share of the time limit."""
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
    """Send CONNECT to the host's proxy, and wait for it to agree."""
    proxy, target = HttpPeer(sock, h11.CLIENT), str(route.destination).encode()
    try:
        proxy.send(h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *route.proxy_headers]))
        proxy.send(h11.EndOfMessage())
        answer = proxy.next_event()
    except (OSError, h11.ProtocolError):
        answer = None
    if not isinstance(answer, h11.Response):
        raise EgressError(f"the host's proxy gave no answer for {route.destination}")
    if not 200 <= answer.status_code < 300:
        raise EgressError(f"the host's proxy answered {answer.status_code} for {route.destination}")
