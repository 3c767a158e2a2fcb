"""A loaded spec, and the bookkeeping that keeps two of its entries from taking the same path in the image."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.spec.releases import Release
from envbuild_builder.spec.values import image_path
from envbuild_core.errors import InputError
from envbuild_core.image.manifest import SandboxDefaults
from envbuild_core.parsing.tables import Table


@dataclass(frozen=True)
class Spec:
    """What goes into an image. Every value has been checked and normalised."""

    path: Path
    name: str
    setup: tuple[str, ...]
    """The shell commands that run last in the build."""
    release: Release
    options: Mapping[str, object]
    """What the spec asks of each ecosystem, by its name. `Ecosystem.options` returns one of these with its type."""
    files: Mapping[str, str]
    """The local file or folder, relative to `folder`, for each path in the image. Sorted by the path in the image."""
    env: Mapping[str, str]
    sandbox: SandboxDefaults

    @property
    def folder(self) -> Path:
        """The folder that the spec's local paths are relative to."""
        return self.path.parent

    @property
    def lock_path(self) -> Path:
        """The path of the spec's lock, which may not exist yet."""
        return self.path.with_suffix(".lock")


class Placements:
    """The paths in the image that a spec has filled so far, while it is being loaded."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        """The local source of each claimed path that has one. This becomes `Spec.files`."""
        self._claimed: set[str] = set()

    def claim(self, table: Table, key: str, text: str) -> str:
        """Reserve the path `text` and return it normalised. An error names `key` of `table` as the culprit."""
        try:
            path = image_path(text)
        except InputError as error:
            raise table.error(key, f"is wrong: {error.message}", error.hint) from None
        if path in self._claimed:
            raise table.error(key, f"names {path} a second time")
        self._claimed.add(path)
        return path
