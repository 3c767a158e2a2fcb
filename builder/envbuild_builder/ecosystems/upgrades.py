"""What `envbuild lock --fix` asks of an ecosystem: which newer versions exist, and a section with a few of them in it.

The search for the smallest upgrade is the same for every ecosystem, and is in `lock/fix.py`.
"""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from envbuild_builder.ecosystems.entries import LockSection

SectionT = TypeVar("SectionT", bound=LockSection)

UnfixedReason = Literal["no-fix", "not-on-mirror", "constraint", "project-lock", "inside-package", "not-locked"]
"""Why a refused package was not upgraded. docs/ci.md says what each one means."""


class PackageVersion(NamedTuple):
    """One version of a package that the image has, or could have."""

    name: str
    version: str
    purl: str
    """Its package URL, with the qualifiers that advisories are matched by."""


class Obstacle(NamedTuple):
    """What keeps a package from being upgraded."""

    reason: UnfixedReason
    message: str
    """Words that complete the sentence "Version 2 fixes it, but …"."""
    command: str | None = None
    """The shell command of the project's own tool that removes the obstacle, if there is one."""


Moves = Mapping[PackageVersion, PackageVersion]
"""The version that is to replace each of some locked ones."""


class Upgrader(ABC, Generic[SectionT]):
    """One ecosystem's means of moving single packages to chosen versions. It may remember mirrors' answers."""

    moves_others_far: bool = True
    """Whether `resolve` may move other packages further than it must, so that smaller moves are worth searching for."""

    @abstractmethod
    def installed(self, section: SectionT) -> list[PackageVersion]:
        """Return the section's packages that end up in the image. This must use no network."""

    @abstractmethod
    def newer(self, section: SectionT, package: PackageVersion) -> list[PackageVersion]:
        """Return the later versions of a package that the mirrors offer for the guest, the oldest first."""

    def why_nothing_newer(self, package: PackageVersion) -> Obstacle | None:
        """Return why no mirror can offer another version of a package, if there is a special reason.

        The message stands alone.
        """
        return None

    @abstractmethod
    def obstacle(
        self, section: SectionT, package: PackageVersion, choices: Sequence[PackageVersion]
    ) -> Obstacle | None:
        """Return what in the spec or the project forbids the first of `choices`, as far as is known without solving.

        The other choices are the later versions that would do as well.
        """

    @abstractmethod
    def resolve(self, section: SectionT, moves: Moves) -> SectionT:
        """Return `section` with `moves` made, keeping every other pin that still fits, or raise `EnvbuildError`."""


def pinned_by_project(file: Path, words: Sequence[str], advice: str = "", *, folder: Path | None = None) -> Obstacle:
    """Return the obstacle that the project's own lock `file` is, with the command `words` that changes that lock.

    The command is to run in `folder`, by default the lock's own.
    """
    command, place = shlex.join(words), os.path.relpath(folder or file.parent)
    if place != ".":
        command = f"(cd {shlex.quote(os.path.join('.', place))} && {command})"
    return Obstacle("project-lock", f"{file} pins it{advice}", command)
