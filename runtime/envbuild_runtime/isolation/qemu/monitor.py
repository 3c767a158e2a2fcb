"""A client for the QEMU Machine Protocol (QMP), with which envbuild pauses, resumes, saves and restores a guest."""

import json
import socket
import time
from typing import Any

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.parsing.documents import parse_object
from envbuild_core.text import printable
from envbuild_runtime.agent.channel import GuestRunner
from envbuild_runtime.errors import GuestError


class Monitor:
    """The connection to one QEMU process's monitor. Only one thread at a time may use it."""

    def __init__(self, connection: socket.socket, qemu: GuestRunner) -> None:
        connection.settimeout(limits.ANSWER_SECONDS)
        self._connection, self._qemu = connection, qemu
        self._lines = connection.makefile("rb")
        self._last_id = 0

    def execute(self, command: str, arguments: dict[str, object] | None = None, fd: int | None = None) -> Any:
        """Send a QMP command, with the descriptor `fd` if it takes one, and return its result."""
        if not self._last_id and command != "qmp_capabilities":
            self.execute("qmp_capabilities")
        self._last_id += 1
        request = json.dumps({"execute": command, "arguments": arguments or {}, "id": self._last_id}).encode()
        try:
            socket.send_fds(self._connection, [request], [] if fd is None else [fd])
            answer = self._message()
            while answer.get("id") != self._last_id:  # Skip QEMU's greeting and its events.
                answer = self._message()
        except (OSError, MalformedError):
            raise self._qemu.failure() from None
        if "error" in answer:
            raise GuestError(f"QEMU refused `{command}`: {printable(answer['error']['desc'])}")
        return answer["return"]

    def save(self, fd: int) -> None:
        """Stop the guest and write the state of its devices to `fd`. Its memory is already in a file of its own."""
        self.execute("stop")
        self._migrate("migrate", fd)

    def load(self, fd: int) -> None:
        """Read the state of the guest's devices from `fd`, and let the guest run."""
        self._migrate("migrate-incoming", fd)
        self.execute("cont")

    def close(self) -> None:
        """Close the connection. This does not end QEMU."""
        self._lines.close()
        self._connection.close()

    def _message(self) -> dict[str, Any]:
        return parse_object(self._lines.readline(limits.MAX_REPLY_BYTES), "QEMU's answer")

    def _migrate(self, command: str, fd: int) -> None:
        """Run a migration to or from `fd` and wait for it. `x-ignore-shared` leaves the memory out of it."""
        self.execute("migrate-set-capabilities", {"capabilities": [{"capability": "x-ignore-shared", "state": True}]})
        self.execute("getfd", {"fdname": "state"}, fd)
        self.execute(command, {"uri": "fd:state"})
        deadline = time.monotonic() + limits.ANSWER_SECONDS
        while (status := self.execute("query-migrate").get("status")) != "completed":
            if status == "failed" or time.monotonic() > deadline:
                raise GuestError("QEMU could not transfer the machine's state")
            time.sleep(0.002)
