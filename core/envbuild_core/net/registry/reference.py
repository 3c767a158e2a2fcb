"""`oci://registry/repository`, with `:tag` or `@sha256:…`."""

import ipaddress
import re
from dataclasses import dataclass

from envbuild_core.errors import InputError

SCHEME = "oci://"
DOCKER_HUB = "docker.io"

_HUB_ALIASES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_PART = r"[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"{SCHEME}(?P<registry>(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::(?P<port>[0-9]{{1,5}}))?)"
    rf"/(?P<repository>{_PART}(?:/{_PART})*)"
    r"(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9._-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


@dataclass(frozen=True)
class RegistryReference:
    registry: str
    repository: str
    tag: str | None
    digest: str | None
    """When there is a tag too, the digest decides what is pulled."""

    @classmethod
    def parse(cls, text: str) -> "RegistryReference":
        match = _REFERENCE.fullmatch(text)
        if not match and re.match(r"\w+://[^/]*@|\w+://[^/]*:[^/]*[^/0-9\]][^/\]]*/.*@", text):
            raise InputError("a reference cannot hold a user or password", hint="sign in with `docker login`")
        if not match or int(match["port"] or 1) not in range(1, 65536) or not _is_host(match["registry"]):
            raise InputError(
                f"{text!r} is not a registry reference",
                hint=f"write {SCHEME}registry.example.com/team/name:tag, with the repository in lower case",
            )
        registry, repository = match["registry"].lower(), match["repository"]
        if registry in _HUB_ALIASES:
            registry, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
        return cls(registry, repository, match["tag"] or (None if match["digest"] else "latest"), match["digest"])

    @property
    def origin(self) -> str:
        """The repository, without tag or digest."""
        return f"{SCHEME}{self.registry}/{self.repository}"

    @property
    def endpoint(self) -> str:
        return _HUB_ALIASES[-1] if self.registry == DOCKER_HUB else self.registry

    def __str__(self) -> str:
        return self.origin + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_host(registry: str) -> bool:
    try:
        return not registry.startswith("[") or bool(ipaddress.IPv6Address(registry[1:].partition("]")[0]))
    except ValueError:
        return False
