"""Runs the image's `prepare` commands, called steps here, in a sandbox that has not been handed to its caller yet.

A step is an ordinary command, so it has the sandbox's user, variables and egress, and what it writes in the workspace
is saved. It may leave a server running. The guest agent goes on reading that server's output and drops it, so the
server neither blocks nor gets a broken pipe.

With `[python] project = true`, the first step is the image's own installer of the workspace's packages. What that
reports on its standard output is passed on to the user.
"""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from envbuild_attest.scan.cataloguers.python import normal_name
from envbuild_core import limits, progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.guest_layout import PROJECT_INSTALLER, SHELL, WORKSPACE
from envbuild_core.text import count, printable, with_line_feeds
from envbuild_runtime.agent.process import LINGER_SECONDS, Process, background
from envbuild_runtime.agent.streams import StreamFromGuest
from envbuild_runtime.drift.project import InstalledProject
from envbuild_runtime.errors import PrepareError
from envbuild_runtime.running import RunningSandbox, exit_code
from envbuild_runtime.workspace.paths import format_list

# Python runs signal handlers only on the main thread, and only when it wakes, so it never waits longer than this.
_POLL_SECONDS = 0.2
_LAST_OUTPUT_SECONDS = LINGER_SECONDS + 5
_TITLE_CHARS = 80
_WARNING = "warning: "


def run_steps(sandbox: RunningSandbox, steps: Sequence[str]) -> None:
    """Run `steps` in order, unless the sandbox's request turns them off.

    If one fails or is interrupted, the sandbox is closed. The workspace's changes are then saved, and never applied.
    """
    if not sandbox.request.prepare:
        sandbox.log.record("prepare-skipped", steps=len(steps))
        progress.note(f"Skipped the image's {count(len(steps), '`prepare` command')}")
        return
    try:
        for number, command in enumerate(steps, start=1):
            if command == PROJECT_INSTALLER:
                _install_project(sandbox, number)
                continue
            with progress.step(f"Preparing the sandbox ({number}/{len(steps)}): {_title(command)}"):
                _run_step(sandbox, number, command)
    except BaseException as error:
        changes_id = _close_after_failure(sandbox)
        if isinstance(error, PrepareError):
            error.changes_id = changes_id
        raise
    sandbox.egress.take_denials()  # The user has been warned of these, and they must not pass for the first command's.


class _OutputTail:
    """The end of a process's stdout and stderr, joined in the order of arrival. Creating it starts to read both."""

    def __init__(self, process: Process) -> None:
        self._data = b""
        self.stdout = b""
        """The start of stdout alone."""
        self._is_cut = False
        self._lock = threading.Lock()
        self._readers = [
            background(lambda: self._read(process.stdout, is_stdout=True)),
            background(lambda: self._read(process.stderr, is_stdout=False)),
        ]

    def text(self) -> str:
        """Return what has been kept so far, with control characters escaped."""
        lines = with_line_feeds(self._data.decode(errors="replace")).rstrip().expandtabs().split("\n")
        return ("…" if self._is_cut else "") + "\n".join(map(printable, lines))

    def wait_for_end(self) -> None:
        """Wait for the last output of a process that has exited. A guest cannot make this wait for long."""
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_SECONDS)

    def _read(self, stream: StreamFromGuest, *, is_stdout: bool) -> None:
        while piece := stream.read1():
            with self._lock:
                if is_stdout:
                    self.stdout += piece[: limits.MAX_PROJECT_REPORT_BYTES - len(self.stdout)]
                data = self._data + piece
                self._is_cut = self._is_cut or len(data) > limits.MAX_PREPARE_OUTPUT_BYTES
                self._data = data[-limits.MAX_PREPARE_OUTPUT_BYTES :]


def _install_project(sandbox: RunningSandbox, number: int) -> None:
    """Run the step that installs the workspace's Python packages, and report what it installed and changed."""
    if (workspace := sandbox.workspace) is None:
        progress.warn("the project is not installed, since the sandbox has no workspace; add --workspace .")
        return
    with progress.step("Installing the project"):
        output = _run_step(sandbox, number, PROJECT_INSTALLER)
        output.wait_for_end()
    lines = [printable(line) for line in output.stdout.decode(errors="replace").split("\n")]
    sandbox.projects = tuple(filter(None, map(InstalledProject.parse, lines)))
    for line in lines:
        if line.startswith(_WARNING):
            progress.warn(line.removeprefix(_WARNING))
    if not sandbox.projects:
        return
    names = [f"{each.name} {each.version}" for each in reversed(sandbox.projects)]
    progress.note(f"Installed from the workspace: {format_list(names)}")
    if changed := [change.path for change in workspace.save().files]:
        progress.note(f"The project's build changed {format_list(changed)}, which counts among the sandbox's changes")
    if any(_is_imported_as_installed(project, sandbox) for project in sandbox.projects):
        sandbox.env = _without_import_paths(sandbox.env, workspace.env["PYTHONPATH"])


def _is_imported_as_installed(project: InstalledProject, sandbox: RunningSandbox) -> bool:
    """Return whether `project` is the workspace's own, and Python finds its source without PYTHONPATH.

    A conda package of the same name, which others may depend on, can come before an editable install.
    """
    inventory = sandbox.admitted.verdict.inventory
    from_conda = [each.name for each in inventory.packages if each.ecosystem == "conda"] if inventory else []
    has_namesake = normal_name(project.name) in map(normal_name, from_conda)
    return project.is_editable and project.folder == WORKSPACE and not has_namesake


def _without_import_paths(env: Mapping[str, str], paths: str) -> dict[str, str]:
    """Take the workspace's folders off PYTHONPATH, where they only stand in for an installed project."""
    kept = f":{env['PYTHONPATH']}:".replace(f":{paths}:", ":", 1).strip(":")
    others = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    return {**others, "PYTHONPATH": kept} if kept else others


def _run_step(sandbox: RunningSandbox, number: int, command: str) -> _OutputTail:
    """Run one step until its shell exits, and raise `PrepareError` unless that succeeds."""
    argv = [command] if command == PROJECT_INSTALLER else [SHELL, "-e", "-o", "pipefail", "-c", "--", command]
    process, on_end = sandbox.spawn(argv, env={}, cwd=".", timeout=limits.PREPARE_SECONDS, prepare_step=number)
    try:
        process.stdin.close()
        output = _OutputTail(process)
        while process.poll() is None:
            with suppress(TimeoutError):
                process.wait(_POLL_SECONDS)
            progress.detail(output.text().rpartition("\n")[2])
    except BaseException:
        process.kill()
        raise
    finally:
        on_end()
    if status := exit_code(process):
        output.wait_for_end()
        raise _failure(sandbox, command, status, output.text(), timed_out=process.timed_out)
    return output


def _failure(sandbox: RunningSandbox, command: str, status: int, output: str, *, timed_out: bool) -> PrepareError:
    """Return the error for a step that failed, with the likeliest way out as its hint."""
    outcome = f"failed with exit status {status}"
    hint = "--no-prepare starts the sandbox without these commands, so that you can try them by hand"
    if timed_out:
        outcome = f"was killed after {count(limits.PREPARE_SECONDS, 'second')}"
        hint = "a server must be left in the background, as with `&`"
    elif sandbox.workspace is None:
        hint = f"if it needs the project's files, add --workspace .; {hint}"
    shown = "\n".join(map(printable, command.strip().split("\n")))
    ending = f"Its output ended with:\n{output}" if output else "It wrote no output."
    message = f"a `prepare` command {outcome}: {shown}\n{ending}"
    if command == PROJECT_INSTALLER:
        message = f"installing the project {outcome}\n{ending}"
        hint = (
            "add what its build needs to `build_packages` under [python] or `packages` under [debian], or remove "
            "`project` from [python]; with --no-prepare you can run `install-project` by hand"
        )
    return PrepareError(message, hint=hint, command=command, exit_code=status, output=output)


def _close_after_failure(sandbox: RunningSandbox) -> str | None:
    """Close the sandbox, and return the id of its saved changes. A failure to save must not hide the step's own."""
    try:
        sandbox.close(discard=False, apply=False)
    except EnvbuildError as error:
        progress.warn(str(error))
    if not (changes := sandbox.saved_changes):
        return None
    progress.warn(f"what the `prepare` commands changed in the workspace is saved: envbuild changes {changes.id}")
    return changes.id


def _title(command: str) -> str:
    """Return a command as one short line."""
    line = printable(" ".join(command.split()))
    return line if len(line) <= _TITLE_CHARS else line[: _TITLE_CHARS - 1] + "…"
