"""A sandbox: an admitted image running in a microVM, with its workspace and its egress rules."""

import atexit
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from envbuild._images.refs import DEFAULT_REF, RegistryReference, parse_ref
from envbuild._sandbox import files
from envbuild._sandbox.command import Command, Output, Result, Streamed, exit_code
from envbuild._sandbox.launch import Launched, new_sandbox_id
from envbuild._sandbox.options import SandboxOptions, Setup
from envbuild_attest.admission import Verdict
from envbuild_core import limits, progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_runtime.agent.machine import BASE_ENV, Process
from envbuild_runtime.egress.proxy import Egress

if TYPE_CHECKING:
    from envbuild._sandbox.drift import Drift
    from envbuild_runtime.workspace.changes.changeset import Changes
    from envbuild_runtime.workspace.session import Workspace

Arguments = str | Sequence[str]

_LISTS = {"PYTHONPATH": ":", "NODE_OPTIONS": " ", "JAVA_TOOL_OPTIONS": " "}


class CommandOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds until the command and all that it started are killed. By default the sandbox's own `timeout`."""
    env: Mapping[str, str]
    cwd: str
    max_output: int
    """How many bytes of each stream the result keeps."""


class Sandbox:
    """Making one admits the image, reading the policy and advisories afresh, and starts it. Any thread may use it.

    Changes to its workspace are saved as they happen, for `envbuild apply`. Closing it makes the last save and discards
    the guest.
    """

    id: str
    image: str
    """The image's digest."""
    verdict: Verdict
    saved_changes: "Changes | None" = None
    """What closing the sandbox saved or applied."""

    def __init__(self, ref: RegistryReference = DEFAULT_REF, **options: Unpack[SandboxOptions]) -> None:
        setup, image, home = Setup().updated(options), parse_ref(ref), Home.current()
        self._open(setup, home, lambda: Launched.start(image, setup, home, new_sandbox_id()))

    @classmethod
    def _adopt(cls, setup: Setup, home: Home, launch: Callable[[], Launched]) -> Self:
        """A sandbox on the machine that `launch` gives."""
        sandbox = cls.__new__(cls)
        sandbox._open(setup, home, launch)
        return sandbox

    def _open(self, setup: Setup, home: Home, launch: Callable[[], Launched]) -> None:
        check_before_launch(setup, home)
        with ExitStack() as stack:
            launched = launch()
            stack.callback(launched.close)
            self.id = launched.id
            self.image = launched.admitted.image.digest
            self.verdict = launched.admitted.verdict
            self._setup, self._home, self._launched, self._machine = setup, home, launched, launched.machine
            self._log = launched.log(setup, home)
            self._closing, self._closed = threading.Lock(), False
            self._workspace: Workspace | None = None
            self._copied_in = 0

            granted = launched.admitted.sandbox
            self._egress = Egress(granted.allow_hosts, setup.secrets, home=home, log=self._log)
            self._log.record("start", restored=self._machine.restored, **vars(granted), logins=self._egress.logins)
            stack.callback(self._log.record, "stop")
            stack.callback(self._egress.close)
            self._env = {**BASE_ENV, **launched.admitted.image.config.env}
            self._env = _merged(self._env, self._egress.attach(self._machine, has_java=_has_java(self.verdict)))
            if self._egress.hosts:
                progress.note(f"Open to the sandbox: {self._egress.describe()}")
            if setup.workspace:
                self._copy_in()
                atexit.register(self._close_at_exit)
                stack.callback(atexit.unregister, self._close_at_exit)
            self._env = _merged(self._env, setup.env)
            self._stack = stack.pop_all()

    def run(
        self,
        command: Arguments,
        *,
        input: str | bytes = b"",
        on_output: Callable[[Output], object] | None = None,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Run a command to its end. A list is a program and its arguments; text runs in a shell."""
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
        if unknown := options.keys() - CommandOptions.__annotations__.keys():
            raise TypeError(f"a command has no option `{unknown.pop()}`")
        process, on_end = self._spawn(command, options)
        max_output = options.get("max_output", limits.MAX_RESULT_BYTES)
        return Command(process, max_output=max_output, on_output=on_output, on_end=on_end)

    def stream(self, command: Arguments, *, input: str | bytes = b"", **options: Unpack[CommandOptions]) -> Streamed:
        """Each piece of a command's output as it comes, then its `Result`. Closing the iterator kills the command."""
        return Streamed(lambda on_output: self.start(command, on_output=on_output, **options), input)

    def read_file(self, path: str, *, max_bytes: int = limits.MAX_RESULT_BYTES) -> bytes:
        """A relative path starts at /workspace."""
        self._log_file("read", path)
        return files.read_file(self._machine, path, max_bytes)

    def write_file(self, path: str, data: bytes | str) -> None:
        """Folders are made as needed, and a file that exists keeps its mode."""
        content = data.encode() if isinstance(data, str) else data
        self._log_file("write", path, bytes=len(content))
        files.write_file(self._machine, path, content, limits.MAX_RESULT_BYTES)
        if self._workspace:
            self._workspace.save_soon()

    def list_files(self, path: str = ".") -> list[files.FileInfo]:
        self._log_file("list", path)
        return files.list_files(self._machine, path, limits.MAX_RESULT_BYTES)

    def changes(self) -> "Changes":
        """What differs in /workspace since it was copied in, or last applied."""
        self._machine.check_process()
        if self._workspace is None:
            raise InputError("this sandbox has no workspace", hint="start it with one")
        return self._workspace.collect(self._machine)

    def save(self) -> list[str]:
        """Wait until all that has changed in the workspace is saved. Without this, that takes a few seconds more.

        Returns a sentence for each thing that cannot be saved, and for each path newly found to stay in the sandbox.
        """
        self._machine.check_process()
        if self._workspace is None:
            return []
        unsaved = self._workspace.save().unsaved
        return [*unsaved, *self._workspace.left_behind.take()]

    def drift(self) -> "Drift":
        """The packages and models added, changed or removed since boot, as the guest reports its files."""
        from envbuild._sandbox.drift import measure_drift

        drift = measure_drift(self._launched, self._home, self._copied_in)
        self._log.record("drift", installed=drift.installed, summary=drift.summary)
        return drift

    def denials(self) -> list[str]:
        """Why the proxy refused each connection that it has refused since the last call."""
        return self._egress.take_denials()

    def close(self, *, discard: bool = False) -> None:
        """End the sandbox. With `discard`, its saves are removed. In a forked child this does nothing."""
        self._close(discard=discard, apply=self._setup.apply)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(
        self, command: Arguments, options: CommandOptions, terminal: tuple[int, int] | None = None
    ) -> tuple[Process, Callable[[], None]]:
        """The process, and the function to call at its end."""
        argv = ["/bin/bash", "-c", command] if isinstance(command, str) else list(map(str, command))
        self._machine.check_process()
        self._log.record("command-start", arguments=argv)
        started = time.monotonic()
        process = self._machine.spawn(
            argv,
            env=_merged(self._env, options.get("env", {})),
            cwd=files.absolute(options.get("cwd", ".")),
            terminal=terminal,
            timeout=options.get("timeout", self._setup.timeout),
        )

        def log_end() -> None:
            status = None
            with suppress(EnvbuildError):
                status = exit_code(process)
            if self._workspace:
                self._workspace.save_soon()
            seconds = round(time.monotonic() - started, 3)
            self._log.record(
                "command", arguments=argv, exit_status=status, timed_out=process.timed_out, seconds=seconds
            )

        return process, log_end

    def _copy_in(self) -> None:
        from envbuild_runtime.drift.tree import guest_time

        policy = self.verdict.policy
        self._workspace = _workspace(self._setup, self._home, self._log, [policy.path, *policy.files])
        self._workspace.copy_in(self._machine)
        self._copied_in = guest_time(self._machine)
        self._workspace.start_saving()
        self._env = _merged(self._env, self._workspace.env)

    def _log_file(self, operation: str, path: str, **details: object) -> None:
        """Logged before the file is touched, so that no attempt goes unlogged."""
        self._machine.check_process()
        self._log.record(f"file-{operation}", path=files.absolute(path), **details)

    def _close(self, *, discard: bool, apply: bool) -> None:
        if self._machine.is_inherited:
            return
        with self._closing:
            if self._closed:
                return
            self._closed = True
            with self._stack:
                if self._workspace:
                    try:
                        self._workspace.close(discard=discard)
                    finally:
                        self.saved_changes = self._workspace.saved
                if apply and self.saved_changes:
                    self.saved_changes.apply()

    def _close_at_exit(self) -> None:
        """Make the last save of a sandbox that the program left open. Nothing is applied, since it never got so far."""
        try:
            self._close(discard=False, apply=False)
        except EnvbuildError as error:
            progress.warn(str(error))
        if self.saved_changes and not self._machine.is_inherited:
            progress.warn(f"a sandbox was left open; its work is saved: envbuild changes {self.saved_changes.id}")


def check_before_launch(setup: Setup, home: Home) -> None:
    """Find the mistakes in the options that would otherwise show only after a boot."""
    unused = AuditLog(home.audit_log)
    Egress(setup.allow_hosts, setup.secrets, home=home, log=unused)
    if setup.workspace:
        _workspace(setup, home, unused, [])


def _merged(env: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """`more` replaces what is in `env`, but adds to the lists that imports and the proxy depend on."""
    lists = {
        name: joint.join((more[name], env[name])) for name, joint in _LISTS.items() if more.get(name) and env.get(name)
    }
    return {**env, **more, **lists}


def _has_java(verdict: Verdict) -> bool:
    packages = verdict.inventory.packages if verdict.inventory else ()
    return any("jdk" in package.name or "jre" in package.name for package in packages)


def _workspace(setup: Setup, home: Home, log: AuditLog, obeyed: list[Path]) -> "Workspace":
    from envbuild_runtime.workspace.session import Workspace

    assert setup.workspace is not None
    return Workspace(
        setup.workspace,
        deny_read=setup.deny_read,
        allow_read=setup.allow_read,
        keep=setup.keep,
        obeyed=obeyed,
        home=home,
        log=log,
    )
