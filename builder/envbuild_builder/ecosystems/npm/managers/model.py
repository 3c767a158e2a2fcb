"""What a reader of a package manager's lock file provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems.npm.managers.files import ManagerFiles
from envbuild_core.errors import InputError, UnsupportedFormatError
from envbuild_core.net.endpoints import redact
from envbuild_core.text import printable


@dataclass(frozen=True)
class LockedNode:
    """An entry of a lock file. One with no `version` has no tarball of its own, as a local folder has not."""

    name: str = ""
    version: str = ""
    integrity: str = ""
    """The tarball's hashes, in the form of Subresource Integrity."""
    checksum: str = ""
    """A hash that only the manager can check, which it does in the build."""
    platform: Mapping[str, Any] | None = field(default_factory=dict)
    """The `os`, `cpu` and `libc` that the manager goes by, or None if it reads them from the tarball."""
    is_always_fetched: bool = False
    """Whether the manager downloads it even for another platform."""
    node: str = ""
    """The range of Node's versions outside which the manager skips the package."""
    needs: tuple[str, ...] = ()
    """The keys of the entries that it depends on."""


@dataclass(frozen=True)
class LockedGraph:
    """The entries of a lock file, by keys that mean something only to its reader."""

    nodes: Mapping[str, LockedNode]
    roots: tuple[str, ...]
    """The keys of the entries that the project and its members depend on."""
    written_by: str
    """The range of the manager's versions that is taken for this lock when the project names no version."""


class ManagerReader(ABC):
    """Reads the project of one manager. Creating it reads the files that the manager needs, and uses no network."""

    kind: str
    """The manager's name in envbuild's lock and in the build's scripts."""
    command: str
    """The manager's command, which is also its name in `packageManager`."""
    package: str
    """The npm package in which its makers publish it."""
    supported: str
    """The range of its versions that the build can drive."""

    def __init__(self, files: ManagerFiles, lock: Path, text: str) -> None:
        self.files, self.lock, self.text = files, lock, text
        self.left_out: list[str] = []
        """A warning for each of the project's settings that would change the installation, and is not followed."""
        self.collect()

    @abstractmethod
    def collect(self) -> None:
        """Add to `files` the lock, the manifests, the patches and the settings, with no address or credential."""

    @abstractmethod
    def graph(self) -> LockedGraph:
        """Parse the lock, and check that it has what the manifests ask for."""

    def committed_version(self) -> str | None:
        """Return the manager's version if a file of the project other than package.json gives it."""
        return None

    def damaged(self, problem: str) -> InputError:
        """Return the error for a lock file that is not as its manager writes it."""
        hint = f"restore it from version control, or run `{self.command} install`"
        if "\n<<<<<<< " in f"\n{self.text}":
            return InputError(f"{self.lock} has an unresolved merge conflict", hint=hint)
        return InputError(f"{self.lock} is damaged: {printable(redact(problem))}", hint=hint)

    def unknown_format(self, found: object, known: str, *, is_newer: bool) -> InputError | UnsupportedFormatError:
        """Return the error for a lock file in the format `found`, which is outside the `known` ones."""
        problem = f"{self.lock} is in format {printable(str(found))}, and this envbuild reads {known}"
        if is_newer:
            hint = f'upgrade envbuild, or write it with an older {self.command}, or use from = "package.json"'
            return UnsupportedFormatError(problem, hint=hint)
        return InputError(problem, hint=f"run `{self.command} install` with a newer {self.command}")

    def not_in_registry(self, entry: str) -> InputError:
        """Return the error for an entry that comes from git, a URL or anything else but a registry or the project."""
        problem = f"{self.lock}: {printable(redact(entry))} is not a package in a registry, so it cannot be pinned"
        return InputError(problem, hint="use a released version, or commit its tarball and depend on it with `file:`")

    def stale(self, member: str, dependency: str) -> InputError:
        """Return the error for a dependency that a manifest has and the lock does not."""
        manifest = self.files.root / member / "package.json"
        problem = f"{self.lock} lacks {printable(redact(dependency))}, which {manifest} asks for"
        return InputError(problem, hint=f"run `{self.command} install`")

    def table(self, parent: Mapping[str, Any], key: str, entry: str = "") -> dict[str, Any]:
        """Return the mapping at `key` of the lock or of its `entry`. It may be absent, but nothing else."""
        value = parent.get(key)
        if not isinstance(value, dict | None):
            raise self.damaged(f"`{key}`{f' of {entry}' if entry else ''} must be a mapping")
        return {str(name): each for name, each in (value or {}).items()}
