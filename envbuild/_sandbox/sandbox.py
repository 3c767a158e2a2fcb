"""`Sandbox`, the public interface to one running guest."""

import atexit
import os
import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from envbuild._images.refs import DEFAULT_REF, parse_ref
from envbuild._sandbox import files
from envbuild._sandbox.command import Command, Output, OutputStream, Result
from envbuild._sandbox.raw_command import RawCommand
from envbuild_attest.admission import Verdict
from envbuild_core import limits, progress
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.guest_layout import SHELL
from envbuild_core.home import Home
from envbuild_runtime.agent.process import Process
from envbuild_runtime.request import SandboxOptions, SandboxRequest
from envbuild_runtime.running import RunningSandbox, guest_path
from envbuild_runtime.sandbox import new_sandbox_id, start_sandbox

if TYPE_CHECKING:
    from envbuild._sandbox.drift import Drift
    from envbuild_runtime.workspace.changes.changeset import Changes

Arguments = str | Sequence[str]


class CommandOptions(TypedDict, total=False):
    """The keyword arguments that every method of `Sandbox` that runs a command takes."""

    timeout: float | None
    """The seconds after which the command and its descendants are killed. The default is the sandbox's `timeout`."""
    env: Mapping[str, str]
    """Variables to add to the sandbox's own."""
    cwd: str
    """The folder to run in. A relative path starts at /workspace, which is the default."""
    max_output: int
    """How many bytes of each stream the `Result` keeps."""


class Sandbox:
    """An isolated machine for running untrusted commands. Creating it verifies the image and then boots it.

    `ref` names the image as on the command line, and the keywords are `SandboxOptions`. The policy and the advisories
    are read again for every sandbox, and an image that fails them raises `AdmissionRefused`. Give an `id` from
    `new_id` if you need to know it even when the start fails. The image's `prepare` commands have run by the time that
    the sandbox is returned, and one that fails raises `PrepareError`.

    Changes to the workspace are saved as they happen, for `envbuild apply`. Closing the sandbox makes the last save and
    discards the guest. Any thread may use a sandbox, but a forked child may not.
    """

    id: str
    """The sandbox's id in the audit log."""
    image: str
    """The image's digest."""
    verdict: Verdict
    """The verdict that admitted the image."""
    saved_changes: "Changes | None" = None
    """The workspace's changes, once closing the sandbox has saved or applied them."""

    def __init__(
        self, ref: str | os.PathLike[str] = DEFAULT_REF, *, id: str | None = None, **options: Unpack[SandboxOptions]
    ) -> None:
        """Admit the image and start the sandbox."""
        if id is not None and not re.fullmatch("[0-9a-f]{12}", id):
            raise InputError(f"{id!r} is not a sandbox's id", hint="get one from `Sandbox.new_id()`")
        request = SandboxRequest().with_options(options)
        self._take_over(start_sandbox(parse_ref(ref), request, Home.current(), id or new_sandbox_id()))

    @staticmethod
    def new_id() -> str:
        """Return a new random id, to be given to one sandbox."""
        return new_sandbox_id()

    @property
    def env(self) -> Mapping[str, str]:
        """The variables that every command starts with. A secret's variable holds a placeholder, never its value."""
        return MappingProxyType(dict(self._running.env))

    def run(
        self,
        command: Arguments,
        *,
        input: str | bytes = b"",
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Run a command to its end and return its result. A list is a program and its arguments, and text runs in bash.

        A command that fails or runs out of time raises nothing, so look at the result's `exit_code`.
        """
        running = self.start(command, on_output=on_output, **options)
        try:
            return running.finish(input)
        except KeyboardInterrupt:
            running.kill()
            raise

    def start(
        self,
        command: Arguments,
        *,
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Command:
        """Start a command in the background, with its stdin open. `on_output` is called on another thread."""
        process, on_end = self._spawn(command, options)
        max_output = options.get("max_output", limits.MAX_RESULT_BYTES)
        return Command(process, max_output=max_output, on_output=on_output, on_end=on_end)

    def stream(
        self, command: Arguments, *, input: str | bytes = b"", **options: Unpack[CommandOptions]
    ) -> OutputStream:
        """Start a command, and iterate over each `Output` as it comes and then the `Result`.

        Closing the iterator kills the command.
        """
        return OutputStream(lambda on_output: self.start(command, on_output=on_output, **options), input)

    def spawn(
        self, command: Arguments, *, terminal: tuple[int, int] | None = None, **options: Unpack[CommandOptions]
    ) -> RawCommand:
        """Start a command whose streams you read and write yourself, as bytes, much as with `subprocess.Popen`.

        With `terminal`, which is a number of rows and of columns, the command runs on a terminal of that size.
        """
        if "max_output" in options:
            raise TypeError("`spawn` keeps no output, so it has no option `max_output`")
        return RawCommand(*self._spawn(command, options, terminal))

    def read_file(self, path: str, *, max_bytes: int = limits.MAX_RESULT_BYTES) -> bytes:
        """Return the content of a file in the guest. A relative path starts at /workspace."""
        self._log_file_access("read", path)
        return files.read_file(self._machine, path, max_bytes)

    def write_file(self, path: str, data: bytes | str) -> None:
        """Create or replace a file in the guest. Missing folders are created, and an existing file keeps its mode."""
        content = data.encode() if isinstance(data, str) else data
        self._log_file_access("write", path, bytes=len(content))
        files.write_file(self._machine, path, content, limits.MAX_RESULT_BYTES)
        if self._workspace:
            self._workspace.save_soon()

    def list_files(self, path: str = ".") -> list[files.FileInfo]:
        """Return the entries of one folder in the guest, sorted by name."""
        self._log_file_access("list", path)
        return files.list_files(self._machine, path, limits.MAX_RESULT_BYTES)

    def changes(self) -> "Changes":
        """Return what has changed in /workspace since it was copied in, or since changes were last applied."""
        self._machine.check_process()
        if self._workspace is None:
            raise InputError("this sandbox has no workspace", hint="start it with `workspace=` or --workspace")
        return self._workspace.collect(self._machine)

    def save(self) -> list[str]:
        """Wait until every change to the workspace so far is saved, which would otherwise take a few seconds more.

        Return a sentence for each thing that cannot be saved, and for each path newly found to stay in the sandbox.
        """
        self._machine.check_process()
        if self._workspace is None:
            return []
        unsaved = self._workspace.save().unsaved
        return [*unsaved, *self._workspace.left_behind.take()]

    def drift(self) -> "Drift":
        """Return the packages and models that were added, changed or removed since the boot, as the guest reports."""
        from envbuild._sandbox.drift import measure_drift

        drift = measure_drift(self._running)
        self._running.log.record("drift", installed=drift.installed, summary=drift.summary)
        return drift

    def describe_egress(self) -> str:
        """Return one line that names the hosts that the guest may reach, or `none`."""
        return self._running.egress.describe()

    def denials(self) -> list[str]:
        """Return the reason for each connection that the proxy has refused since the last call."""
        return self._running.egress.take_denials()

    def close(self, *, discard: bool = False) -> None:
        """Save the workspace's changes and end the sandbox. With `discard`, the saved changes are removed instead.

        Closing it again, or in a forked child, does nothing.
        """
        self._close(discard=discard, apply=self._running.request.apply)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def _around(cls, running: RunningSandbox) -> Self:
        """Return a `Sandbox` for a guest that has already started, as one from a pool has."""
        sandbox = cls.__new__(cls)
        sandbox._take_over(running)
        return sandbox

    def _take_over(self, running: RunningSandbox) -> None:
        self._running, self._machine, self._workspace = running, running.machine, running.workspace
        self.id, self.image, self.verdict = running.id, running.admitted.image.digest, running.admitted.verdict
        if self._workspace:
            atexit.register(self._close_at_exit)
            running.cleanup.callback(atexit.unregister, self._close_at_exit)

    def _spawn(
        self, command: Arguments, options: CommandOptions, terminal: tuple[int, int] | None = None
    ) -> tuple[Process, Callable[[], None]]:
        if unknown := options.keys() - CommandOptions.__annotations__.keys():
            raise TypeError(f"a command has no option `{unknown.pop()}`")
        return self._running.spawn(
            [SHELL, "-c", command] if isinstance(command, str) else list(map(str, command)),
            env=options.get("env", {}),
            cwd=options.get("cwd", "."),
            timeout=options.get("timeout", self._running.request.timeout),
            terminal=terminal,
        )

    def _log_file_access(self, operation: str, path: str, **details: object) -> None:
        """Write the audit record before the file is touched, so that a failed attempt is logged too."""
        self._machine.check_process()
        self._running.log.record(f"file-{operation}", path=guest_path(path), **details)

    def _close(self, *, discard: bool, apply: bool) -> None:
        try:
            self._running.close(discard=discard, apply=apply)
        finally:
            self.saved_changes = self._running.saved_changes

    def _close_at_exit(self) -> None:
        """Save the work of a sandbox that the program left open. It is not applied, as the program never finished."""
        try:
            self._close(discard=False, apply=False)
        except EnvbuildError as error:
            progress.warn(str(error))
        if self.saved_changes and not self._machine.is_inherited:
            progress.warn(f"a sandbox was left open; its work is saved: envbuild changes {self.saved_changes.id}")
