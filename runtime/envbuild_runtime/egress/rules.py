"""Decides which destinations a sandbox may reach. Nothing here looks up a name or opens a connection.

A destination is checked twice: its name before the lookup, and its addresses afterwards. The second check keeps an
allowed name from leading into the host's own network, which is known as DNS rebinding.
"""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.hosts import HostPattern, canonical_host

AddressScope = Literal["public", "loopback", "private", "link-local", "reserved"]

_HOST_AND_PORT = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[A-Za-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_V6 = ipaddress.ip_network("2000::/3")
_PRIVATE = tuple(
    map(ipaddress.ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
# The metadata services of cloud providers that lie outside the link-local range.
_METADATA = tuple(
    map(ipaddress.ip_network, ("168.63.129.16", "100.100.100.200", "192.0.0.192", "fd00:ec2::/64", "fd20:ce::254"))
)
# Those, and the reserved blocks that some Python releases wrongly report as global.
_RESERVED = (*_METADATA, *map(ipaddress.ip_network, ("192.0.0.0/24", "2002::/16")))


class EgressError(EnvbuildError):
    """The proxy cannot complete a request. The guest is sent the message, so it must hold no credential."""

    status = 502
    """The HTTP status that the guest gets."""


class EgressDeniedError(EgressError):
    """A request breaks the sandbox's rules."""

    status = 403


@dataclass(frozen=True)
class Destination:
    """A host and port that the guest asks for. The host is a name or an IP address, in canonical form."""

    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int) -> "Destination":
        """Parse `host`, `host:port` or `[IPv6]:port`, and deny anything else."""
        match = _HOST_AND_PORT.fullmatch(authority)
        host = canonical_host(match["v6"] or match["name"]) if match else None
        port = int(match["port"]) if match and match["port"] else default_port
        if not host or not 0 < port < 65536:
            raise EgressDeniedError(f"{authority[:100]!r} is not a host and port")
        return cls(host, port)

    @classmethod
    def of_url(cls, url: str) -> "Destination":
        """Return the host and port of an HTTP or HTTPS URL that has no login in it."""
        parts = urlsplit(url)
        return cls.parse(parts.netloc.encode("idna").decode(), 443 if parts.scheme == "https" else 80)

    @property
    def is_address(self) -> bool:
        """Whether the host is an IP address rather than a name."""
        return ":" in self.host or self.host.rpartition(".")[2].isdigit()

    def __str__(self) -> str:
        return str(HostPattern(self.host, self.port))


@dataclass(frozen=True)
class Allowlist:
    """The destinations that one sandbox may reach."""

    patterns: tuple[HostPattern, ...]
    indexes: frozenset[Destination] = frozenset()
    """The user's own package indexes. These may have private or reserved addresses, as behind a VPN or a cache."""

    def check_name(self, destination: Destination) -> None:
        """Deny `destination` unless a pattern allows its host and port."""
        if not self._allows(destination.host, destination.port):
            pattern = HostPattern(destination.host, None if destination.port in (80, 443) else destination.port)
            raise EgressDeniedError(
                f"{destination} is not an allowed host",
                hint=f"whoever starts the sandbox can add --allow-host {pattern}",
            )

    def usable_addresses(self, destination: Destination, addresses: Sequence[str]) -> list[str]:
        """Return those of an allowed name's addresses that the proxy may connect to, and deny the name if none is.

        An address is usable if it is public, or if a pattern allows the address itself. The user's own indexes may be
        at most other addresses too.
        """
        is_index = destination in self.indexes
        usable = [
            each
            for each in addresses
            if scope_of(each) == "public" or (is_index and _may_be_index(each)) or self._allows(each, destination.port)
        ]
        if not usable:
            raise EgressDeniedError(
                f"{destination.host} resolves to {addresses[0]}, a {scope_of(addresses[0])} address",
                hint=f"whoever starts the sandbox can add --allow-host {HostPattern(addresses[0], destination.port)}",
            )
        return usable

    def _allows(self, host: str, port: int) -> bool:
        return any(pattern.matches(canonical_host(host) or "", port) for pattern in self.patterns)


def scope_of(text: str) -> AddressScope:
    """Classify an IP address. Only one that is routed on the internet is public."""
    address = _parse_address(text)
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
    """Return whether one of the user's indexes may be at this address.

    An index may be anywhere that `lock` can reach, but its name must not lead the guest to a cloud's metadata service.
    """
    address = _parse_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.sixtofour:
        address = address.sixtofour
    is_special = address.is_link_local or address.is_multicast or address.is_unspecified
    return not is_special and not any(address in network for network in _METADATA)


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Parse an IP address. For an IPv4-mapped or a NAT64 address, return the IPv4 address inside it."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def check_server_name(destination: Destination, server_name: str | None) -> None:
    """Deny a TLS handshake whose server name (SNI) is not the destination's host.

    Otherwise a server that hosts many sites would give the guest all of them. A handshake with an IP address may leave
    the name out.
    """
    if server_name is None and not destination.is_address:
        raise EgressDeniedError(f"the TLS handshake with {destination} has no server name")
    if server_name is not None and canonical_host(server_name) != destination.host:
        raise EgressDeniedError(f"the TLS server name {server_name[:100]!r} is not {destination.host}")


def check_host_header(destination: Destination, header: str) -> None:
    """Deny a request whose `Host` header names anything but `destination`."""
    if Destination.parse(header, destination.port) != destination:
        raise EgressDeniedError(f"the Host header {header[:100]!r} is not {destination}")
