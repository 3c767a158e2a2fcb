"""Runs a script that stays alive in the guest and answers requests.

`watch.py` and `fetch.py` run this way, because starting Python in the guest would delay every save.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, cast

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_runtime.workspace.guest_protocol import TransferError, python_command
from envbuild_runtime.workspace.guest_workspace import GuestWorkspace

if TYPE_CHECKING:
    from envbuild_runtime.agent.process import Process


class ResidentScript:
    """A Python script in the guest that answers one request at a time.

    It is started when it is first needed, and again after a failure.
    """

    def __init__(self, guest: GuestWorkspace, script: str, on_signal: Callable[[], None] = lambda: None) -> None:
        """`on_signal` is called, on another thread, whenever the script writes to stderr or ends."""
        self._guest, self._script, self._on_signal = guest, script, on_signal
        self._process: Process | None = None
        self._request_lock = threading.Lock()

    def start(self) -> "Process":
        """Start the script unless it has been started already, and return its process."""
        if self._process is None:
            self._process = self._guest.spawn(python_command(self._script), inspect=True, timeout=None)
            threading.Thread(target=self._listen, args=(self._process,), daemon=True).start()
        return self._process

    def stop(self) -> None:
        """Kill the script. The next request starts it again."""
        process, self._process = self._process, None
        if process:
            process.kill()

    @contextmanager
    def request(self, data: bytes) -> Iterator[BinaryIO]:
        """Send `data` as one request, and yield the stream from which the caller reads the whole answer.

        The script is stopped if it takes too long or if reading fails. Raises `TransferError` if it has ended.
        """
        with self._request_lock:
            process = self.start()
            timer = threading.Timer(limits.MAX_TRANSFER_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            try:
                process.stdin.write(data + b"\0")
                process.stdin.flush()
                yield cast(BinaryIO, process.stdout)
            except (BrokenPipeError, EOFError):
                self.stop()
                raise TransferError(f"envbuild's helper {self._script} stopped in the guest") from None
            except BaseException:
                self.stop()
                raise
            finally:
                timer.cancel()

    def _listen(self, process: "Process") -> None:
        with suppress(EnvbuildError, OSError, ValueError):
            while process.stderr.read1():
                self._on_signal()
        self._on_signal()
