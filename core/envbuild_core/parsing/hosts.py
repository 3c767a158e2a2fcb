"""The patterns in `allow_hosts`: `api.example.com`, `*.example.com`, `host:8443`, an address, `@pypi` and `@npm`."""

import ipaddress
import re
from dataclasses import dataclass

from envbuild_core.errors import InputError

ALIASES = ("@pypi", "@npm")
DEFAULT_PORTS = (80, 443)

_PATTERN = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<star>\*\.)?(?P<name>[^:*\s/@]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")


@dataclass(frozen=True)
class HostPattern:
    host: str
    """A lower-case ASCII name, or an address in its usual form."""
    port: int | None = None
    """None stands for the default ports."""
    subdomains: bool = False
    """Any name below `host`, but not `host` itself."""

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        match = _PATTERN.fullmatch(text.strip())
        host = canonical_host(match["v6"] or match["name"]) if match else None
        port = int(match["port"]) if match and match["port"] else None
        if not match or not host or not 0 < (443 if port is None else port) < 65536 or (match["star"] and _ip(host)):
            raise InputError(
                f"{text!r} is not a host pattern",
                hint="write api.example.com, *.example.com, host:8443, @pypi or @npm, with no scheme or path",
            )
        return cls(host, port, bool(match["star"]))

    @property
    def ports(self) -> tuple[int, ...]:
        return DEFAULT_PORTS if self.port is None else (self.port,)

    def matches(self, host: str, port: int) -> bool:
        """Whether this allows `host`, as `canonical_host` writes it, on `port`."""
        return port in self.ports and (host.endswith("." + self.host) if self.subdomains else host == self.host)

    def covers(self, other: "HostPattern") -> bool:
        """Whether this allows everything that `other` does."""
        if other.subdomains and not self.subdomains:
            return False
        host = "*." + other.host if other.subdomains else other.host
        return all(self.matches(host, port) for port in other.ports)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return ("*." if self.subdomains else "") + host + (f":{self.port}" if self.port else "")


def canonical_host(host: str) -> str | None:
    """One spelling for each name or address; None for anything else, such as `0x7f.1`."""
    if address := _ip(host):
        return address
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if len(name) <= 253 and _NAME.fullmatch(name) else None


def normalise_pattern(text: str) -> str:
    """One entry of `allow_hosts` in its canonical spelling."""
    return text if text in ALIASES else str(HostPattern.parse(text))


def _ip(host: str) -> str | None:
    try:
        return None if "%" in host else str(ipaddress.ip_address(host))
    except ValueError:
        return None
