"""One sandbox's egress. What it needs for HTTP and TLS is imported only when a host is open or a request comes."""

import socket
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home
from envbuild_core.parsing.hosts import ALIASES, HostPattern, normalise_pattern
from envbuild_runtime.egress import guest_setup
from envbuild_runtime.egress.aliases import Indexes
from envbuild_runtime.egress.decisions import Journal
from envbuild_runtime.egress.rules import Allowlist
from envbuild_runtime.egress.secrets import read_secrets

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Machine
    from envbuild_runtime.egress.proxy_state import Gateway


class Egress:
    """The rules are fixed here. Nothing is opened before `attach`."""

    def __init__(self, allow_hosts: Sequence[str], secrets: Sequence[str], *, home: Home, log: AuditLog) -> None:
        self._secrets = read_secrets(secrets)
        named = (*map(normalise_pattern, allow_hosts), *(str(secret.host) for secret in self._secrets))
        self.hosts = tuple(dict.fromkeys(named))
        """Every pattern that is open, for the policy to cap. Aliases are not expanded."""
        self._indexes = Indexes.load([host for host in self.hosts if host in ALIASES], home)
        indexes = frozenset(each for destinations in self._indexes.destinations.values() for each in destinations)
        patterns = [HostPattern.parse(host) for host in self.hosts if host not in ALIASES]
        self._allowlist = Allowlist((*patterns, *(HostPattern(each.host, each.port) for each in indexes)), indexes)
        self.logins = sorted({login.alias for login in self._indexes.logins})
        """The aliases whose package reads get the user's own login."""
        self._journal = Journal(log)
        self._lock = threading.Lock()
        self._gateway: Gateway | None = None
        self._closed = False

    def describe(self) -> str:
        """What is open, on one line."""
        parts = []
        for host in self.hosts:
            notes = [str(each).removesuffix(":443") for each in self._indexes.destinations.get(host, ())]
            if host in self.logins:
                notes.append("with your login, for reading packages only")
            notes += [f"with ${secret.name}" for secret in self._secrets if str(secret.host) == host]
            parts.append(f"{host} ({', '.join(notes)})" if notes else host)
        return ", ".join(parts) or "none"

    def attach(self, machine: "Machine", *, has_java: bool = False) -> dict[str, str]:
        """Start serving the guest, and give the variables for its commands."""
        env = guest_setup.proxy_variables(self._allowlist.patterns)
        if self.hosts:
            gateway = self._open()
            own = gateway.authority.certificate if gateway.authority else b""
            certificates = own + gateway.host_certificates
            env |= guest_setup.install(machine, certificates, self._indexes.npmrc, env["no_proxy"], has_java=has_java)
            env |= self._indexes.env
        machine.serve_proxy(self._serve)
        return env | {secret.name: secret.placeholder for secret in self._secrets}

    def take_denials(self) -> list[str]:
        """Why requests were stopped since the last call. Some clients, curl among them, do not show it."""
        return self._journal.take_recent()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._gateway:
            self._gateway.close()
        self._journal.close()

    def _open(self) -> "Gateway":
        from envbuild_runtime.egress.proxy_state import Gateway

        with self._lock:
            self._gateway = self._gateway or Gateway(self._allowlist, self._secrets, self._indexes, self._journal)
            if self._closed:
                self._gateway.close()
            return self._gateway

    def _serve(self, sock: socket.socket) -> None:
        from envbuild_runtime.egress.connection import Connection

        Connection(sock, self._open()).serve()
