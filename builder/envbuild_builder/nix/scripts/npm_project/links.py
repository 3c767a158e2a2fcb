"""Making a project's packages and its manager reachable from anywhere in the image."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


def add_command(path: Path, command: Sequence[str], variables: Mapping[str, str]) -> Path:
    """Write a script at `path` that runs `command`, with defaults for `variables`, and return the path."""
    defaults = [f'export {name}="${{{name}-{value}}}"\n' for name, value in variables.items()]
    path.unlink(missing_ok=True)
    path.write_text("".join(["#!/bin/sh\n", *defaults, f'exec {shlex.join(command)} "$@"\n']))
    path.chmod(0o755)
    return path


def link_from_top(top: Path, modules: Path, commands: Iterable[Path]) -> None:
    """Fill `top`, the node_modules at the image's root, with links to what the project's `modules` has.

    What `top` already holds, the spec's own packages, stays. Its `.bin` is first on PATH, so it also gets the
    manager's `commands`, which no other program of the same name may hide.
    """
    (top / ".bin").mkdir(parents=True, exist_ok=True)
    for command in commands:
        _link(top / ".bin" / command.name, command)
    for entry in sorted(modules.glob("*")):
        if entry.name == ".bin" or entry.name.startswith("@"):
            (top / entry.name).mkdir(exist_ok=True)
            for inner in entry.glob("*"):
                _link(top / entry.name / inner.name, inner)
        elif entry.is_symlink() or entry.is_dir():  # pnpm's commands find `.pnpm` from where they were called.
            _link(top / entry.name, entry)


def _link(path: Path, target: Path) -> None:
    if not os.path.lexists(path):
        path.symlink_to(target)
