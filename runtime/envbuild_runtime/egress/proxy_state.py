"""What all the connections of one sandbox share: its rules, its credentials, and the sockets to end when it closes."""

import socket
import ssl
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from envbuild_runtime.egress import host_trust
from envbuild_runtime.egress.aliases import Indexes
from envbuild_runtime.egress.decisions import Journal
from envbuild_runtime.egress.rules import Allowlist, Destination
from envbuild_runtime.egress.secrets import Login, Secret
from envbuild_runtime.egress.upstream import Router

if TYPE_CHECKING:
    from envbuild_runtime.egress.authority import Authority

S = TypeVar("S", bound=socket.socket)


class Gateway:
    def __init__(self, allowlist: Allowlist, secrets: Sequence[Secret], indexes: Indexes, journal: Journal) -> None:
        self.router = Router(allowlist, indexes.proxies)
        self.journal = journal
        self.authority: Authority | None = None
        if secrets or any(login.is_tls for login in indexes.logins):
            from envbuild_runtime.egress import authority

            self.authority = authority.Authority()
        self._secrets = secrets
        self._logins = indexes.logins
        self._lock = threading.Lock()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._closed = False

    @cached_property
    def host_certificates(self) -> bytes:
        return host_trust.host_certificates()

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        return host_trust.client_context(self.host_certificates)

    def secrets_for(self, destination: Destination) -> list[Secret]:
        return [secret for secret in self._secrets if secret.host.matches(destination.host, destination.port)]

    def logins_for(self, destination: Destination, *, is_tls: bool) -> list[Login]:
        return [login for login in self._logins if (login.destination, login.is_tls) == (destination, is_tls)]

    def intercepts(self, destination: Destination) -> bool:
        return bool(self.secrets_for(destination) or self.logins_for(destination, is_tls=True))

    def watch(self, sock: S) -> S:
        with self._lock:
            self._sockets.add(sock)
            closed = self._closed
        if closed:
            self.close()
        return sock

    def close(self) -> None:
        with self._lock:
            self._closed = True
            sockets = list(self._sockets)
        for sock in sockets:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
