"""The values that each stage of envbuild reports to the `doctor` and `gc` commands."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    """The result of one of `doctor`'s checks of this machine."""

    name: str
    """What was checked, such as `nix` or `disk`."""
    status: Literal["ok", "warn", "missing"]
    detail: str
    """What the check found."""
    fix: str | None = None
    """The command that fixes the problem or, where there is no such command, a description of what to do."""


@dataclass(frozen=True)
class Garbage:
    """Something that `gc` removed, or would remove in a dry run."""

    kind: str
    """What sort of thing it is, such as `image` or `scan`."""
    name: str
    size: int
    """The bytes that it takes on disk."""


def disk_usage(path: Path) -> int:
    """Return the bytes that a file or folder takes on disk. Files that vanish during the count are left out."""
    paths = [path, *(Path(folder, name) for folder, folders, files in os.walk(path) for name in folders + files)]
    total = 0
    for each in paths:
        try:
            total += each.lstat().st_blocks * 512
        except FileNotFoundError:
            continue
    return total
