"""Paths inside a workspace: relative, with `/` between names, and the empty string for the workspace itself."""

import os
import unicodedata
from collections.abc import Container, Sequence

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.text import printable


def check_path(path: str, source: str) -> str:
    """`path`, unless it could name something outside the workspace."""
    if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise MalformedError(f"{source} names `{printable(path[:200])}`, which is not a path inside the workspace")
    return path


def is_too_long(path: str) -> bool:
    encoded = os.fsencode(path)
    names = encoded.split(b"/")
    return len(encoded) > limits.MAX_PATH_BYTES or len(names) > limits.MAX_PATH_DEPTH or max(map(len, names)) > 255


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def below(folder: str, path: str) -> str:
    """`path` as seen from `folder`, which holds it."""
    return path[len(folder) + 1 :] if folder else path


def parents(path: str) -> list[str]:
    """The folders that hold `path`, nearest first and the workspace last."""
    found = []
    while path:
        path = path.rpartition("/")[0]
        found.append(path)
    return found


def is_within(path: str, places: Container[str]) -> bool:
    return path in places or any(folder in places for folder in parents(path))


def fold(path: str) -> str:
    """One spelling for the paths that some file system takes for the same: macOS's, Windows's, or ext4's casefold."""
    if not path.isascii():
        visible = "".join(c for c in path if unicodedata.category(c) != "Cf" and not _is_invisible_mark(c))
        path = unicodedata.normalize("NFKC", visible)
    names = path.casefold().replace("\\", "/").split("/")
    return "/".join(name.partition(":")[0].rstrip(". ") or name for name in names)


def is_in_git(path: str) -> bool:
    """Whether `path` is a `.git`, or lies in one, under any spelling."""
    return not {".git", "git~1"}.isdisjoint(fold(path).split("/"))


def listed(paths: Sequence[str], most: int = 5) -> str:
    """The first few of `paths`, safe to print."""
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(printable(path[:200]) for path in paths[:most]) + more


def _is_invisible_mark(character: str) -> bool:
    return character == "\u034f" or "\ufe00" <= character <= "\ufe0f"
