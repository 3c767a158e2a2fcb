"""The options of a sandbox, as keywords. They are resolved and checked once, before anything is admitted or started."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from envbuild_core.errors import InputError
from envbuild_core.parsing.units import parse_size
from envbuild_core.text import did_you_mean
from envbuild_runtime.workspace.edge.globs import Glob


class SandboxOptions(TypedDict, total=False):
    """`envbuild run`'s options. Sizes are bytes or text such as `"2GiB"`."""

    policy: str | os.PathLike[str] | None
    workspace: str | os.PathLike[str] | None
    apply: bool
    deny_read: Sequence[str]
    allow_read: Sequence[str]
    keep: Sequence[str]
    allow_hosts: Sequence[str]
    secrets: Sequence[str]
    env: Mapping[str, str]
    labels: Mapping[str, str]
    cpus: int | None
    memory: int | str | None
    disk: int | str | None
    timeout: float | None
    cold: bool


@dataclass(frozen=True)
class Setup:
    """Resolved options. No path in it depends on the working folder any more."""

    policy: Path | None = None
    workspace: Path | None = None
    apply: bool = False
    deny_read: tuple[Glob, ...] = ()
    allow_read: tuple[Glob, ...] = ()
    keep: tuple[Glob, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    timeout: float | None = None
    cold: bool = False

    def updated(self, options: SandboxOptions) -> "Setup":
        """This setup, with `options` resolved and put in place of its own."""
        known = SandboxOptions.__annotations__
        if unknown := sorted(options.keys() - known.keys()):
            hint = did_you_mean(unknown[0], known) or "see docs/python.md"
            raise TypeError(f"a sandbox has no option `{unknown[0]}`; {hint}")
        resolved: dict[str, Any] = {name: _RESOLVERS.get(name, _same)(value) for name, value in options.items()}
        setup = replace(self, **resolved)
        for name in ("cpus", "memory", "disk", "timeout"):
            if (value := getattr(setup, name)) is not None and (math.isnan(value) or value <= 0):
                raise InputError(f"{name} must be more than 0, not {value}")
        if setup.workspace is None and (setup.apply or setup.deny_read or setup.allow_read or setup.keep):
            raise InputError("--apply, --deny-read, --allow-read and --keep need a workspace", hint="add --workspace .")
        return setup


def _same(value: object) -> object:
    return value


def _path(value: str | os.PathLike[str] | None) -> Path | None:
    return None if value is None else Path(value).absolute()


def _texts(value: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        raise TypeError("give a list of text, such as ['NAME@HOST'] for secrets")
    return (value,) if isinstance(value, str) else tuple(value or ())


def _globs(value: Sequence[str] | None) -> tuple[Glob, ...]:
    return Glob.each(_texts(value))


def _labels(value: Mapping[str, str] | None) -> dict[str, str]:
    return {str(key): str(text) for key, text in (value or {}).items()}


def _size(value: int | str | None) -> int | None:
    return parse_size(value) if isinstance(value, str) else value


_RESOLVERS: dict[str, Callable[[Any], object]] = {
    "policy": _path,
    "workspace": _path,
    "deny_read": _globs,
    "allow_read": _globs,
    "keep": _globs,
    "allow_hosts": _texts,
    "secrets": _texts,
    "env": lambda value: dict(value or {}),
    "labels": _labels,
    "memory": _size,
    "disk": _size,
}
