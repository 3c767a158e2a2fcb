"""Runs QEMU inside bubblewrap, with no network and no view of the user's files, for no longer than envbuild lives."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, HostError
from envbuild_core.text import printable
from envbuild_runtime.errors import GuestError
from envbuild_runtime.isolation import host
from envbuild_runtime.isolation.qemu.accelerator import DEVICE

_GATE = Path(__file__).with_name("gate.sh")
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_NAMESPACE_WORDS = ("namespace", "uid map", "RTM_NEWADDR", "Operation not permitted", "Permission denied")
_NAMESPACE_FIXES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


class Jail:
    """The kernel kills a jail when the thread that started it ends, so each has a thread that lasts as long."""

    def __init__(self, program: Path, arguments: Sequence[str], fds: Sequence[int], *, kvm: bool = False) -> None:
        self._pid: int | None = None
        self._status: int | None = None
        self._output = b""
        gate, their_gate = socket.socketpair()
        info, their_info = socket.socketpair()
        with gate, info:
            command = [
                *_bubblewrap(program, kvm),
                *("--info-fd", str(their_info.fileno()), "--", str(Path("/bin/sh").resolve()), "-c", _GATE.read_text()),
                *("sh", str(program), *arguments),
            ]
            self._keeper = threading.Thread(target=self._keep, args=(command, fds, their_gate, their_info), daemon=True)
            self._keeper.start()
            if not gate.recv(1):
                self._keeper.join()
                raise _cannot_confine(self.output)
            self._pid = json.loads(info.recv(4096))["child-pid"]
            try:
                gate.sendall(b"\n")
            except BaseException:
                self.close()
                raise

    @property
    def output(self) -> str:
        """The last lines of the console and of QEMU's own messages."""
        lines = [line.strip() for line in self._output.decode(errors="replace").splitlines() if line.strip()]
        cause = next((at for at, line in enumerate(lines) if "Kernel panic" in line), len(lines) - 1)
        return "\n".join(printable(line[:300]) for line in lines[: cause + 1][-8:])

    def wait(self, seconds: float | None = None) -> int | None:
        self._keeper.join(seconds)
        return self._status

    def failure(self) -> EnvbuildError:
        killed = self.wait(10) == 128 + signal.SIGKILL
        hint = "QEMU was killed; the host may be short of memory" if killed else None
        return GuestError("the machine stopped unexpectedly" + (self.output and f":\n{self.output}"), hint=hint)

    def kill(self) -> None:
        if self._pid and self._status is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.wait()

    def _keep(self, command: list[str], fds: Sequence[int], gate: socket.socket, info: socket.socket) -> None:
        with gate, info:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=gate.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[*fds, info.fileno()],
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as error:
                self._output = str(error).encode()
                return
        with process:
            while process.stdout and (data := os.read(process.stdout.fileno(), limits.MAX_CONSOLE_BYTES)):
                self._output = (self._output + data)[-limits.MAX_CONSOLE_BYTES :]
        self._status = process.returncode


def _bubblewrap(program: Path, kvm: bool) -> list[str]:
    prefix = program.parent.parent
    if program.is_relative_to("/usr"):
        own = []
    elif program.is_relative_to("/nix/store"):
        own = [Path("/nix/store")]
    else:
        own = [program, prefix / "lib", prefix / "lib64", prefix / "share/qemu"]
    return [
        str(host.program(host.BUBBLEWRAP)),
        *("--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL", "--hostname", "envbuild"),
        *(word for path in (*_SYSTEM, *map(str, own)) for word in ("--ro-bind-try", path, path)),
        *(word for path in ("/dev/null", *([DEVICE] if kvm else [])) for word in ("--dev-bind", path, path)),
        *("--proc", "/proc", "--remount-ro", "/"),
    ]


def _cannot_confine(output: str) -> HostError:
    hint = None
    if any(word in output for word in _NAMESPACE_WORDS):
        hint = "allow unprivileged user namespaces; a container needs a profile that permits them, or --privileged"
        for name, forbidding, allowing in _NAMESPACE_FIXES:
            with suppress(OSError):
                if Path("/proc/sys", *name.split(".")).read_text().strip() == forbidding:
                    hint = f"allow unprivileged user namespaces: sudo sysctl -w {name}={allowing}"
    return HostError(f"bubblewrap cannot confine QEMU here: {output}", hint=hint)
