"""Writing a project's first spec, and finding the specs that a path stands for."""

import os
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.specfile import loading
from envbuild_core import progress


@dataclass(frozen=True)
class NewSpec:
    """The spec that `init` wrote."""

    name: str
    """The name that its image will have."""
    path: Path
    sources: tuple[str, ...]
    """The project's files from which the spec takes packages."""
    unread: tuple[str, ...]
    """The project's lock files that envbuild cannot read, and whose pins are therefore not kept."""
    notes: tuple[str, ...] = ()
    """What `init` saw in the project, and what it chose."""
    left_out: tuple[str, ...] = ()
    """What the project asks for and the spec does not give. Each is also logged as a warning."""
    test_commands: tuple[str, ...] = ()
    """The shell commands that should run the project's tests in a sandbox."""


def init(folder: str | os.PathLike[str] = ".", *, name: str | None = None) -> NewSpec:
    """Write a first `envbuild.toml` in `folder`, based on the dependency files there. No spec is ever replaced.

    The image is named after the folder, unless `name` is given.
    """
    from envbuild_builder.specfile.starter import write_starter

    starter = write_starter(Path(folder), name)
    for file in starter.unread:
        progress.warn(f"the pins in {file} are not kept; export them as requirements.txt or package-lock.json")
    for warning in starter.left_out:
        progress.warn(warning)
    return NewSpec(**vars(starter))


def find_specs(path: str | os.PathLike[str] | None = None) -> list[Path]:
    """Return the specs that `path` stands for when it is given to a command as SPEC.

    A file stands for itself. A folder, by default the current one, stands for its `envbuild.toml`, or else for every
    spec in its `envs/` folder; `InputError` is raised if it has neither.
    """
    return loading.find_specs(None if path is None else Path(path))
