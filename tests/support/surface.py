"""The public commands, flags and Python names, as lines of text."""

import inspect

import typer

import envbuild
from envbuild._sandbox.sandbox import CommandOptions
from envbuild.cli import app
from envbuild_runtime.request import SandboxOptions

INTERNAL = {
    f"Verdict.{name}" for name in ("assessment", "config", "inventory", "manifest", "policy", "signers", "to_audit")
}


def commands(group=None, prefix="envbuild"):
    """Each command by its whole name, such as `envbuild advisories import`."""
    group = group or typer.main.get_command(app)
    found = {}
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        found |= (
            commands(command, f"{prefix} {name}") if hasattr(command, "commands") else {f"{prefix} {name}": command}
        )
    return found


def flags(command):
    return [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]


def surface():
    lines = {f"{name} {flag}".strip() for name, command in commands().items() for flag in ("", *flags(command))}
    for name in envbuild.__all__:
        lines.update(_python(name, getattr(envbuild, name)))
    lines.update(f"sandbox option {name}" for name in SandboxOptions.__annotations__)
    lines.update(f"command option {name}" for name in CommandOptions.__annotations__)
    return lines


def _python(name, value):
    yield name
    if inspect.isfunction(value):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            if parameter.name != "self":
                yield f"{name}({parameter.name}{f' at {place}' * (parameter.kind == parameter.POSITIONAL_OR_KEYWORD)})"
    elif inspect.isclass(value):
        fields = inspect.get_annotations(value)
        made_by_users = ["__init__"] if name in ("Sandbox", "AsyncSandbox", "Pool") else []
        for member in {*fields, *made_by_users, *(each for each in vars(value) if not each.startswith("_"))}:
            if f"{name}.{member}" not in INTERNAL:
                yield from _python(f"{name}.{member}", getattr(value, member, None))
