"""References to images in a registry: `oci://registry/repository`, with `:tag`, `@sha256:…` or both."""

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
_WITH_LOGIN = re.compile(r"\w+://[^/]*@|\w+://[^/]*:[^/]*[^/0-9\]][^/\]]*/.*@")
"""A URL with a user or password. The second alternative finds a password that has a slash in it."""


@dataclass(frozen=True)
class RegistryReference:
    """A parsed `oci://` reference. It always has a tag, a digest or both."""

    registry: str
    """The registry's host in lower case, with its port if one was given."""
    repository: str
    tag: str | None
    digest: str | None
    """The image digest. If there is also a tag, the digest decides what is pulled."""

    @classmethod
    def parse(cls, text: str) -> "RegistryReference":
        """Parse a reference as Docker does, with `latest` as the default tag, or raise `InputError`.

        If the text seems to hold a password, the error does not repeat it.
        """
        match = _REFERENCE.fullmatch(text)
        if not match and _WITH_LOGIN.match(text):
            raise InputError("a reference cannot hold a user or password", hint="sign in with `docker login`")
        if not match or int(match["port"] or 1) not in range(1, 65536) or not _is_host(match["registry"]):
            raise InputError(
                f"{text!r} is not a registry reference",
                hint=f"write {SCHEME}registry.example.com/team/name:tag, with the repository in lower case",
            )
        registry, repository = match["registry"].lower(), match["repository"]
        if registry in _HUB_ALIASES:
            registry = DOCKER_HUB
            if "/" not in repository:
                repository = f"library/{repository}"
        tag, digest = match["tag"], match["digest"]
        if not tag and not digest:
            tag = "latest"
        return cls(registry, repository, tag, digest)

    @property
    def origin(self) -> str:
        """The reference to the repository alone, without a tag or digest."""
        return f"{SCHEME}{self.registry}/{self.repository}"

    @property
    def endpoint(self) -> str:
        """The host to connect to, which differs from `registry` only for Docker Hub."""
        return _HUB_ALIASES[-1] if self.registry == DOCKER_HUB else self.registry

    def __str__(self) -> str:
        return self.origin + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is looked up."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_host(registry: str) -> bool:
    """Return False if `registry` has brackets around something other than an IPv6 address."""
    if registry.startswith("["):
        try:
            ipaddress.IPv6Address(registry[1:].partition("]")[0])
        except ValueError:
            return False
    return True
