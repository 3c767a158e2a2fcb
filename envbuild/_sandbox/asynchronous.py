"""`Sandbox` for asyncio. Each call waits on a thread of its own, so that any number can be under way."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from envbuild._images.refs import DEFAULT_REF, RegistryReference
from envbuild._sandbox.command import Command, Output, Result, Streamed
from envbuild._sandbox.files import FileInfo
from envbuild._sandbox.options import SandboxOptions
from envbuild._sandbox.pool import Pool
from envbuild._sandbox.sandbox import Arguments, CommandOptions, Sandbox
from envbuild_attest.admission import Verdict
from envbuild_core import limits
from envbuild_core.errors import EnvbuildError

if TYPE_CHECKING:
    from envbuild._sandbox.drift import Drift
    from envbuild_runtime.workspace.changes.changeset import Changes

T = TypeVar("T")


class AsyncCommand:
    """`Command`, awaited."""

    def __init__(self, command: Command) -> None:
        self._command = command

    @property
    def running(self) -> bool:
        return self._command.running

    async def write(self, data: str | bytes) -> None:
        await _in_thread(lambda: self._command.write(data))

    def close_stdin(self) -> None:
        self._command.close_stdin()

    def send_signal(self, number: int) -> None:
        self._command.send_signal(number)

    async def kill(self) -> None:
        await _in_thread(self._command.kill)

    async def wait(self, timeout: float | None = None) -> Result:
        return await _in_thread(lambda: self._command.wait(timeout))


class AsyncSandbox:
    """Starts when it is awaited or entered with `async with`. Given a `Pool` in place of a REF, it takes from that."""

    def __init__(self, ref: RegistryReference | Pool = DEFAULT_REF, **options: Unpack[SandboxOptions]) -> None:
        self._start = lambda: ref.sandbox(**options) if isinstance(ref, Pool) else Sandbox(ref, **options)
        self._started: Sandbox | None = None

    @classmethod
    def _around(cls, sandbox: Sandbox) -> Self:
        wrapper = cls()
        wrapper._started = sandbox
        return wrapper

    @property
    def id(self) -> str:
        return self._box.id

    @property
    def image(self) -> str:
        return self._box.image

    @property
    def verdict(self) -> Verdict:
        return self._box.verdict

    @property
    def saved_changes(self) -> "Changes | None":
        return self._box.saved_changes

    async def run(
        self,
        command: Arguments,
        *,
        input: str | bytes = b"",
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Cancelling it kills the command."""
        running = await self.start(command, on_output=on_output, **options)
        try:
            return await _in_thread(lambda: running._command.finish(input))
        except asyncio.CancelledError:
            await running.kill()
            raise

    async def start(
        self,
        command: Arguments,
        *,
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        """`on_output` is called in the event loop."""
        loop = asyncio.get_running_loop()

        async def deliver(output: Output) -> None:
            if on_output:
                on_output(output)

        def relay(output: Output) -> None:
            asyncio.run_coroutine_threadsafe(deliver(output), loop).result()

        def begin() -> Command:
            return self._box.start(command, on_output=relay if on_output else None, **options)

        return AsyncCommand(await _in_thread(begin, undo=Command.kill))

    async def stream(
        self, command: Arguments, *, input: str | bytes = b"", **options: Unpack[CommandOptions]
    ) -> AsyncGenerator[Output | Result, None]:
        pieces = await _in_thread(lambda: self._box.stream(command, input=input, **options), undo=Streamed.close)
        try:
            while piece := await _in_thread(lambda: next(pieces, None)):
                yield piece
        finally:
            await _in_thread(pieces.close)

    async def read_file(self, path: str, *, max_bytes: int = limits.MAX_RESULT_BYTES) -> bytes:
        return await _in_thread(lambda: self._box.read_file(path, max_bytes=max_bytes))

    async def write_file(self, path: str, data: bytes | str) -> None:
        await _in_thread(lambda: self._box.write_file(path, data))

    async def list_files(self, path: str = ".") -> list[FileInfo]:
        return await _in_thread(lambda: self._box.list_files(path))

    async def changes(self) -> "Changes":
        return await _in_thread(self._box.changes)

    async def save(self) -> list[str]:
        return await _in_thread(self._box.save)

    async def drift(self) -> "Drift":
        return await _in_thread(self._box.drift)

    def denials(self) -> list[str]:
        return self._box.denials()

    async def close(self, *, discard: bool = False) -> None:
        """Once begun, closing goes on to its end even if this is cancelled."""
        if self._started:
            await _in_thread(lambda: self._box.close(discard=discard))

    async def __aenter__(self) -> Self:
        if self._started is None:
            self._started = await _in_thread(self._start, undo=Sandbox.close)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    @property
    def _box(self) -> Sandbox:
        if self._started is None:
            raise EnvbuildError("the sandbox has not started", hint="await it, or use `async with`")
        return self._started


async def _in_thread(work: Callable[[], T], undo: Callable[[T], None] | None = None) -> T:
    """The result of `work`. If the caller is cancelled meanwhile, the result goes to `undo` when it comes."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    def abandon() -> None:
        with suppress(EnvbuildError):
            if undo and not future.exception():
                undo(future.result())

    threading.Thread(target=run, daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        threading.Thread(target=abandon, daemon=True).start()
        raise
