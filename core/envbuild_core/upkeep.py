"""What each stage reports to `doctor` and to `gc`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    name: str
    status: Literal["ok", "warn", "missing"]
    detail: str
    fix: str | None = None
    """The command, or failing that the step, that puts it right."""


@dataclass(frozen=True)
class Garbage:
    """Something that `gc` removed, or would remove."""

    kind: str
    name: str
    size: int


def disk_usage(path: Path) -> int:
    """The bytes that a file or folder takes on disk."""
    paths = [path, *(Path(folder, name) for folder, folders, files in os.walk(path) for name in folders + files)]
    total = 0
    for each in paths:
        try:
            total += each.lstat().st_blocks * 512
        except FileNotFoundError:
            continue
    return total
