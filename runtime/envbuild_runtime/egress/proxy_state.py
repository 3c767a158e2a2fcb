"""The state that all of one sandbox's proxy connections share."""

import socket
import ssl
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from envbuild_runtime.egress import host_trust, transport
from envbuild_runtime.egress.aliases import IndexAccess
from envbuild_runtime.egress.decisions import DecisionLog
from envbuild_runtime.egress.rules import Allowlist, Destination
from envbuild_runtime.egress.secrets import IndexLogin, Secret
from envbuild_runtime.egress.upstream import Router

if TYPE_CHECKING:
    from envbuild_runtime.egress.authority import Authority


class ProxyState:
    """A sandbox's rules, credentials and certificates, and the sockets to shut down when the sandbox closes."""

    def __init__(
        self, allowlist: Allowlist, secrets: Sequence[Secret], indexes: IndexAccess, decisions: DecisionLog
    ) -> None:
        self.router = Router(allowlist, indexes.proxies)
        self.decisions = decisions
        self.authority: Authority | None = None
        """The sandbox's own certificate authority. There is one only if some host's TLS must be intercepted."""
        if secrets or any(login.is_tls for login in indexes.logins):
            from envbuild_runtime.egress import authority  # It imports cryptography, which is slow to load.

            self.authority = authority.Authority()
        self._secrets = secrets
        self._logins = indexes.logins
        self._lock = threading.Lock()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._closed = False

    @cached_property
    def host_certificates(self) -> bytes:
        """The certificates of the authorities that the host trusts, as PEM."""
        return host_trust.host_certificates()

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        """The TLS context for the proxy's own connections to servers."""
        return host_trust.client_context(self.host_certificates)

    def secrets_for(self, destination: Destination) -> list[Secret]:
        """Return the secrets that may be sent to `destination`."""
        return [secret for secret in self._secrets if secret.host.matches(destination.host, destination.port)]

    def logins_for(self, destination: Destination, *, is_tls: bool) -> list[IndexLogin]:
        """Return the logins of the indexes at `destination` that use the same scheme as the request."""
        return [login for login in self._logins if login.destination == destination and login.is_tls == is_tls]

    def intercepts(self, destination: Destination) -> bool:
        """Return whether the proxy must terminate TLS for `destination`, in order to add a credential."""
        return bool(self.secrets_for(destination) or self.logins_for(destination, is_tls=True))

    def track(self, sock: socket.socket) -> socket.socket:
        """Have `close` shut `sock` down, and return `sock`. After `close`, it is shut down at once."""
        with self._lock:
            self._sockets.add(sock)
            closed = self._closed
        if closed:
            self.close()
        return sock

    def close(self) -> None:
        """Shut down every tracked socket, which wakes the threads that are waiting on them."""
        with self._lock:
            self._closed = True
            sockets = list(self._sockets)
        for sock in sockets:
            with suppress(OSError):
                transport.shut_down(sock, socket.SHUT_RDWR)
