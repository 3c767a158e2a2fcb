"""Functions on paths inside a workspace.

Such a path is a relative string with `/` between its names. The empty string is the workspace itself.
"""

import os
import unicodedata
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.text import printable


def check_path(path: str, source: str) -> str:
    """Return `path`, or raise `MalformedError`, blaming `source`, if it could name something outside the workspace."""
    if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise MalformedError(f"{source} names `{printable(path[:200])}`, which is not a path inside the workspace")
    return path


def is_too_long(path: str) -> bool:
    """Return whether `path` is over the limits on its length, its depth or the length of one name."""
    encoded = os.fsencode(path)
    names = encoded.split(b"/")
    return len(encoded) > limits.MAX_PATH_BYTES or len(names) > limits.MAX_PATH_DEPTH or max(map(len, names)) > 255


def join(folder: str, name: str) -> str:
    """Return the path of `name` inside `folder`. Either may be empty."""
    if folder and name:
        return f"{folder}/{name}"
    return folder or name


def split(path: str) -> tuple[str, str]:
    """Return the folder that holds `path`, and the last name in `path`."""
    folder, _, name = path.rpartition("/")
    return folder, name


def relative(folder: str, path: str) -> str:
    """Return `path` relative to `folder`, which must hold it."""
    return path[len(folder) + 1 :] if folder else path


def inside(root: Path, places: Iterable[Path]) -> list[str]:
    """Return those of the host's `places` that lie inside the workspace `root`, as paths in that workspace."""
    return [place.relative_to(root).as_posix() for place in places if root in place.parents]


def parents(path: str) -> list[str]:
    """Return the folders that hold `path`, nearest first and the workspace itself last."""
    found = []
    while path:
        path = path.rpartition("/")[0]
        found.append(path)
    return found


def is_within(path: str, places: Container[str]) -> bool:
    """Return whether `path` is one of `places` or lies inside one."""
    return path in places or any(folder in places for folder in parents(path))


def fold(path: str) -> str:
    """Return a canonical spelling that is equal for paths which some file system treats as the same.

    It removes differences of case and Unicode form, invisible characters, and Windows's backslashes, stream suffixes
    and trailing dots and spaces. Safety rules compare folded paths, so that `.GIT` or `.git.` cannot bypass them on
    macOS, on Windows or on ext4 with casefold.
    """
    if not path.isascii():
        visible = "".join(c for c in path if unicodedata.category(c) != "Cf" and not _is_invisible_mark(c))
        path = unicodedata.normalize("NFKC", visible)
    names = path.casefold().replace("\\", "/").split("/")
    return "/".join(name.partition(":")[0].rstrip(". ") or name for name in names)


def is_in_git(path: str) -> bool:
    """Return whether `path` is a `.git` or lies inside one, under any spelling."""
    return not {".git", "git~1"}.isdisjoint(fold(path).split("/"))


def format_list(paths: Sequence[str], limit: int = 5) -> str:
    """Return the first `limit` of `paths` and a count of the rest, as text that is safe to print."""
    more = f" and {len(paths) - limit:,} more" if len(paths) > limit else ""
    return ", ".join(printable(path[:200]) for path in paths[:limit]) + more


def _is_invisible_mark(character: str) -> bool:
    return character == "\u034f" or "\ufe00" <= character <= "\ufe0f"
