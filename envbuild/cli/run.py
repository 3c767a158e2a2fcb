import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from envbuild._images.refs import DEFAULT_REF, parse_ref
from envbuild._sandbox.command import exit_code
from envbuild._sandbox.launch import Launched, new_sandbox_id
from envbuild._sandbox.options import SandboxOptions, Setup
from envbuild._sandbox.sandbox import Sandbox
from envbuild.cli import console, output
from envbuild.cli import sandbox_options as shared
from envbuild.cli.options import PolicyFile, Ref
from envbuild_attest.admission import AdmissionRefused
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.files import write_atomic
from envbuild_core.home import Home

FAILED_ITSELF = 125
INTERRUPTED = 130


class _GuestCommand(TyperCommand):
    """All after `--` belongs to the guest, and a usage error must not look like the guest's own exit status."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["guest"] = args[split + 1 :]
        try:
            return super().parse_args(ctx, args[:split])
        except Exception as error:
            if getattr(error, "exit_code", None) == InputError.exit_status:
                error.__dict__["exit_code"] = FAILED_ITSELF
                error.__dict__["message"] += " (The guest's command goes after --.)"
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD...]"]


OPTIONS = {"cls": _GuestCommand}


def command(
    context: typer.Context,
    ref: Ref = DEFAULT_REF,
    policy: PolicyFile = None,
    workspace: shared.Workspace = None,
    apply: shared.Apply = False,
    deny_read: shared.DenyRead = None,
    allow_read: shared.AllowRead = None,
    keep: shared.Keep = None,
    allow_host: shared.AllowHost = None,
    secret: shared.Secret = None,
    env: shared.Env = None,
    label: shared.Label = None,
    cpus: shared.Cpus = None,
    memory: shared.Memory = None,
    disk: shared.Disk = None,
    timeout: Annotated[float | None, typer.Option(metavar="S", help="Kill the command after so many seconds.")] = None,
    cold: shared.Cold = False,
    drift: Annotated[bool, typer.Option("--drift", help="Report the packages and models that changed.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the sandbox's id, verdict and changes as JSON.")
    ] = None,
) -> None:
    """Admit an image, boot it and run a command, or a shell when there is none.

    Exits with the command's status, 124 after a timeout, and 125 when envbuild refuses or fails itself.

    ```
    envbuild run analyst -- python -c "import pandas"
    envbuild run --workspace . --allow-host @pypi --timeout 600 -- pytest
    ```
    """
    facts: dict[str, Any] = dict.fromkeys(("verdict", "changes", "drift", "error"))
    facts |= {"sandbox": new_sandbox_id(), "timed_out": False}
    try:
        if report:
            write_atomic(report, b"")  # an unwritable path is found now, and no earlier run's report is left
        options = SandboxOptions(
            policy=policy,
            workspace=shared.one_workspace(workspace),
            apply=apply,
            deny_read=deny_read or (),
            allow_read=allow_read or (),
            keep=keep or (),
            allow_hosts=allow_host or (),
            secrets=secret or (),
            env=shared.pairs("--env", env),
            labels=shared.pairs("--label", label),
            cpus=cpus,
            memory=memory,
            disk=disk,
            timeout=timeout,
            cold=cold,
        )
        with console.stopping():
            status = _run(ref, Setup().updated(options), context.meta["guest"], drift, facts)
    except console.Stopped as stop:
        status = 128 + stop.signal
    except KeyboardInterrupt:
        status = INTERRUPTED
    except (EnvbuildError, OSError) as error:
        output.failure(error)
        status, facts["error"] = FAILED_ITSELF, str(error)
        if isinstance(error, AdmissionRefused):
            facts["verdict"] = error.verdict.to_json()
    if report and report.is_file():
        write_atomic(report, json.dumps({**facts, "exit_status": status}, indent=2).encode() + b"\n")
    raise typer.Exit(status)


def _run(ref: str, setup: Setup, argv: list[str], drift: bool, facts: dict[str, Any]) -> int:
    image, home = parse_ref(ref), Home.current()
    box = Sandbox._adopt(setup, home, lambda: Launched.start(image, setup, home, facts["sandbox"]))
    try:
        facts["verdict"] = box.verdict.to_json()
        shared.show_warnings(box)
        status = _converse(box, argv or ["/bin/bash"], facts)
        if drift:
            found = box.drift()
            facts["drift"] = found.to_json()
            output.say(str(found), "drift")
        return status
    finally:
        try:
            with console.finishing("saving the workspace's changes"):
                box.close()
        finally:
            facts["changes"] = box.saved_changes.id if box.saved_changes else None
            shared.show_changes(box, setup.apply)


def _converse(box: Sandbox, argv: list[str], facts: dict[str, Any]) -> int:
    size = console.terminal_size()
    term = {"TERM": _portable(os.environ.get("TERM", ""))} if size and "TERM" not in box._env else {}
    process, log_end = box._spawn(argv, {"env": term}, size)
    try:
        console.attach(process, on_terminal=size is not None)
    except BaseException:
        process.kill()
        raise
    finally:
        log_end()
    if process.timed_out:
        facts["timed_out"] = True
        output.say("the command ran out of time and was killed", "timeout", "red")
    return exit_code(process)


def _portable(term: str) -> str:
    """A terminal type that every image knows."""
    return term if term in ("dumb", "linux", "vt100", "xterm") else "xterm-256color"
