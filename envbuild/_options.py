"""The options of a sandbox, as keywords, and checked before anything is admitted or started."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean
from envbuild_core.units import parse_size


class SandboxOptions(TypedDict, total=False):
    """`envbuild run`'s options. Sizes are bytes or text such as `"2GiB"`."""

    policy: str | os.PathLike[str] | None
    workspace: str | os.PathLike[str] | None
    apply: bool
    deny_read: Sequence[str]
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
    policy: Path | None
    workspace: Path | None
    apply: bool
    deny_read: tuple[str, ...]
    allow_hosts: tuple[str, ...]
    secrets: tuple[str, ...]
    env: dict[str, str]
    labels: dict[str, str]
    cpus: int | None
    memory: int | None
    disk: int | None
    timeout: float | None
    cold: bool

    @classmethod
    def of(cls, options: SandboxOptions) -> "Setup":
        known = SandboxOptions.__annotations__
        for name in options.keys() - known.keys():
            raise TypeError(f"a sandbox has no option `{name}`; {did_you_mean(name, known) or 'see docs/python.md'}")
        setup = cls(
            policy=_path(options.get("policy")),
            workspace=_path(options.get("workspace")),
            apply=options.get("apply", False),
            deny_read=_texts(options.get("deny_read", ())),
            allow_hosts=_texts(options.get("allow_hosts", ())),
            secrets=_texts(options.get("secrets", ())),
            env=dict(options.get("env") or {}),
            labels={str(key): str(value) for key, value in (options.get("labels") or {}).items()},
            cpus=options.get("cpus"),
            memory=_size(options.get("memory")),
            disk=_size(options.get("disk")),
            timeout=options.get("timeout"),
            cold=options.get("cold", False),
        )
        for name in ("cpus", "memory", "disk", "timeout"):
            if (value := getattr(setup, name)) is not None and (math.isnan(value) or value <= 0):
                raise InputError(f"{name} must be more than 0, not {value}")
        if setup.workspace is None and (setup.apply or setup.deny_read):
            raise InputError("applying changes and denying reads need a workspace", hint="add --workspace .")
        return setup


def _path(value: str | os.PathLike[str] | None) -> Path | None:
    return None if value is None else Path(value).absolute()


def _texts(value: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        raise TypeError("give a list of text, such as ['NAME@HOST'] for secrets")
    return (value,) if isinstance(value, str) else tuple(value or ())


def _size(value: int | str | None) -> int | None:
    return parse_size(value) if isinstance(value, str) else value
