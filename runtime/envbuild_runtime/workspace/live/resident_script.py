"""The two scripts that stay running in the guest, because starting Python there would delay every save."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, cast

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError, MalformedError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace.content_store import Version
from envbuild_runtime.workspace.guest_workspace import Entry, Guest, TransferError, fields, python_command, read_exactly

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Process


class Helper:
    """A script that answers one request at a time. It is started when it is first needed, and again after a failure."""

    def __init__(self, guest: Guest, script: str, on_news: Callable[[], None] = lambda: None) -> None:
        """`on_news` is called, on another thread, whenever the script writes to stderr or ends."""
        self._guest, self._script, self._on_news = guest, script, on_news
        self._process: Process | None = None
        self._asking = threading.Lock()

    def start(self) -> "Process":
        if self._process is None:
            self._process = self._guest.spawn(python_command(self._script), inspect=True, timeout=None)
            threading.Thread(target=self._listen, args=(self._process,), daemon=True).start()
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()

    @contextmanager
    def asked(self, request: bytes) -> Iterator[BinaryIO]:
        """The stream of the answer to `request`. A script that fails, or takes too long, is stopped."""
        with self._asking:
            process = self.start()
            timer = threading.Timer(limits.MAX_TRANSFER_SECONDS, process.kill)
            timer.daemon = True
            timer.start()
            try:
                process.stdin.write(request + b"\0")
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
                self._on_news()
        self._on_news()


def read_news(watcher: Helper, orders: Sequence[str]) -> bytes:
    """The answer of watch.py, whose docstring describes `orders`."""
    with watcher.asked(fields(orders)) as answer:
        size = int.from_bytes(read_exactly(answer, 4))
        if size > limits.MAX_LISTING_BYTES:
            raise MalformedError(f"the guest's changes are over the limit of {format_size(limits.MAX_LISTING_BYTES)}")
        return read_exactly(answer, size)


def read_files(reader: Helper, guest: Guest, files: Sequence[Entry]) -> list[Version | None]:
    """As `Guest.fetch`, through a fetch.py that is running already."""
    if not files:
        return []
    with reader.asked(fields(entry.path for entry in files)) as answer:
        return [guest.receive(answer, entry.size) for entry in files]
