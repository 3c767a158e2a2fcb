"""Which destinations a sandbox may reach. Nothing here looks up a name or opens a connection."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home
from envbuild_core.parsing.hosts import HostPattern, canonical_host

Scope = Literal["public", "loopback", "private", "link-local", "reserved"]

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[A-Za-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_V6 = ipaddress.ip_network("2000::/3")
_PRIVATE = tuple(
    map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
# Clouds' metadata services outside the link-local range.
_METADATA = tuple(
    map(ipaddress.ip_network, ("168.63.129.16", "100.100.100.200", "192.0.0.192", "fd00:ec2::/64", "fd20:ce::254"))
)
# Blocks that some Python releases take for public.
_RESERVED = (*_METADATA, *map(ipaddress.ip_network, ("192.0.0.0/24", "2002::/16")))


class Stop(EnvbuildError):
    """A request goes no further. The guest is told the message."""

    status = 502


class Denied(Stop):
    """A request breaks the sandbox's rules."""

    status = 403


@dataclass(frozen=True)
class Destination:
    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Destination":
        match = _AUTHORITY.fullmatch(authority)
        host = canonical_host(match["v6"] or match["name"]) if match else None
        port = int(match["port"]) if match and match["port"] else default_port
        if not host or not 0 < port < 65536:
            raise Denied(f"{authority[:100]!r} is not a host and port")
        return cls(host, port)

    @classmethod
    def of_url(cls, url: str) -> "Destination":
        parts = urlsplit(url)
        return cls.parse(parts.netloc.encode("idna").decode(), 443 if parts.scheme == "https" else 80)

    @property
    def is_address(self) -> bool:
        return ":" in self.host or self.host.rpartition(".")[2].isdigit()

    def __str__(self) -> str:
        return str(HostPattern(self.host, self.port))


@dataclass(frozen=True)
class Allowlist:
    patterns: tuple[HostPattern, ...]
    indexes: frozenset[Destination] = frozenset()
    """The user's own package indexes, which VPNs and package caches put at private and reserved addresses."""

    def check_name(self, destination: Destination) -> None:
        if not self._allows(destination.host, destination.port):
            pattern = HostPattern(destination.host, None if destination.port in (80, 443) else destination.port)
            raise Denied(
                f"{destination} is not an allowed host",
                hint=f"whoever starts the sandbox can add --allow-host {pattern}",
            )

    def usable(self, destination: Destination, addresses: Sequence[str]) -> list[str]:
        """Those of an allowed name's addresses that may be connected to. There is at least one."""
        is_index = destination in self.indexes
        usable = [
            each
            for each in addresses
            if scope_of(each) == "public" or (is_index and _may_be_index(each)) or self._allows(each, destination.port)
        ]
        if not usable:
            raise Denied(
                f"{destination.host} resolves to {addresses[0]}, a {scope_of(addresses[0])} address",
                hint=f"whoever starts the sandbox can add --allow-host {HostPattern(addresses[0], destination.port)}",
            )
        return usable

    def _allows(self, host: str, port: int) -> bool:
        return any(pattern.matches(canonical_host(host) or "", port) for pattern in self.patterns)


def scope_of(text: str) -> Scope:
    address = _unwrapped(text)
    if address.is_loopback:
        return "loopback"
    if address.is_link_local:
        return "link-local"
    if any(address in network for network in _RESERVED):
        return "reserved"
    if any(address in network for network in _PRIVATE):
        return "private"
    is_routed = address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_V6)
    return "public" if is_routed else "reserved"


def _may_be_index(text: str) -> bool:
    """An index may be anywhere that `lock` can reach, but its name must not lead the guest to a metadata service."""
    address = _unwrapped(text)
    if isinstance(address, ipaddress.IPv6Address) and address.sixtofour:
        address = address.sixtofour
    is_special = address.is_link_local or address.is_multicast or address.is_unspecified
    return not is_special and not any(address in network for network in _METADATA)


def _unwrapped(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """An IPv6 address that only wraps an IPv4 one counts as that one."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def check_server_name(destination: Destination, server_name: str | None) -> None:
    """A TLS client must ask for the host that it was let through to. For an address it may ask for none."""
    if server_name is None and not destination.is_address:
        raise Denied(f"the TLS handshake with {destination} has no server name")
    if server_name is not None and canonical_host(server_name) != destination.host:
        raise Denied(f"the TLS server name {server_name[:100]!r} is not {destination.host}")


def check_host_header(destination: Destination, header: str) -> None:
    if Destination.parse(header, destination.port) != destination:
        raise Denied(f"the Host header {header[:100]!r} is not {destination}")


def alias_destinations(alias: str, home: Home) -> list[Destination]:
    from envbuild_core.net import indexes

    urls = indexes.python_index_urls(home) if alias == "@pypi" else indexes.npm_registry_urls(home)
    return list(dict.fromkeys(map(Destination.of_url, urls)))
