"""QEMU's monitor (QMP), for the few things that envbuild asks of it: pause, resume, save and load."""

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
    """One thread at a time may use it."""

    def __init__(self, connection: socket.socket, peer: GuestRunner) -> None:
        connection.settimeout(limits.ANSWER_SECONDS)
        self._connection, self._peer = connection, peer
        self._lines = connection.makefile("rb")
        self._asked = 0

    def execute(self, command: str, arguments: dict[str, object] | None = None, fd: int | None = None) -> Any:
        if not self._asked and command != "qmp_capabilities":
            self.execute("qmp_capabilities")
        self._asked += 1
        request = json.dumps({"execute": command, "arguments": arguments or {}, "id": self._asked}).encode()
        try:
            socket.send_fds(self._connection, [request], [] if fd is None else [fd])
            while (answer := self._message()).get("id") != self._asked:
                pass
        except (OSError, MalformedError):
            raise self._peer.failure() from None
        if "error" in answer:
            raise GuestError(f"QEMU refused `{command}`: {printable(answer['error']['desc'])}")
        return answer["return"]

    def save(self, fd: int) -> None:
        """Stop the guest and write the state of its devices. Its memory is already in a file."""
        self.execute("stop")
        self._migrate("migrate", fd)

    def load(self, fd: int) -> None:
        self._migrate("migrate-incoming", fd)
        self.execute("cont")

    def close(self) -> None:
        self._lines.close()
        self._connection.close()

    def _message(self) -> dict[str, Any]:
        return parse_object(self._lines.readline(limits.MAX_REPLY_BYTES), "QEMU's answer")

    def _migrate(self, command: str, fd: int) -> None:
        self.execute("migrate-set-capabilities", {"capabilities": [{"capability": "x-ignore-shared", "state": True}]})
        self.execute("getfd", {"fdname": "state"}, fd)
        self.execute(command, {"uri": "fd:state"})
        deadline = time.monotonic() + limits.ANSWER_SECONDS
        while (status := self.execute("query-migrate").get("status")) != "completed":
            if status == "failed" or time.monotonic() > deadline:
                raise GuestError("QEMU could not transfer the machine's state")
            time.sleep(0.002)
