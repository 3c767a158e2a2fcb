"""One resolver for each ecosystem. To add one, write a module that is a `Resolver` and name it in `_MODULES`."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from envbuild_builder.spec.loading import Spec
from envbuild_core.home import Home

if TYPE_CHECKING:
    from envbuild_builder.lock.file import Section

_MODULES = {"python": "python", "npm": "npm", "models": "models", "nix": "flakes", "debian": "debian"}
NAMES = tuple(_MODULES)
"""The lock's sections, in the order of resolving. Debian is last, since the others need packages from it."""


@dataclass(frozen=True)
class Inputs:
    """What a spec asks of one ecosystem."""

    value: object
    """JSON that is equal for two specs that mean the same. When it changes, the lock is stale."""
    files: tuple[Path, ...] = ()
    """The user's files that were read for it."""
    origins: Callable[[], Mapping[str, str]] = dict
    """The address of each package that those files take from git or a URL."""


@dataclass(frozen=True)
class Request:
    spec: Spec
    home: Home
    previous: "Section | None"
    """The pins to keep where they still fit. None at the first lock and with `--upgrade`."""
    upgrade: frozenset[str]
    """Names whose pins are not to be kept, as the user typed them. They may belong to another ecosystem."""
    resolved: "Mapping[str, Section]"
    """The sections that come before this one."""

    def needed(self, key: str) -> list[str]:
        """What those sections list under `debian_packages` or `debian_build_packages`."""
        return sorted({name for section in self.resolved.values() for name in section.details.get(key, ())})


class Resolver(Protocol):
    def inputs(self, spec: Spec) -> Inputs | None:
        """None when the spec does not use this ecosystem. Every build calls it: no network, and light imports."""

    def resolve(self, request: Request) -> "Section":
        """Pin everything. It runs no code of any package or project."""


def load(name: str) -> Resolver:
    return cast(Resolver, importlib.import_module(f"{__name__}.{_MODULES[name]}.resolver"))
