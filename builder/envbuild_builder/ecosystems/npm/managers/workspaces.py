"""Finding the members of a workspace from its patterns, such as `packages/*`, `apps/**` and `!**/test`."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from envbuild_core import limits
from envbuild_core.errors import InputError

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_NEVER_SEARCHED = ("node_modules", "bower_components", ".git")


def workspace_patterns(manifest: Mapping[str, Any], path: Path) -> list[str]:
    """Return the patterns in the `workspaces` of the package.json at `path`, which has two forms."""
    listed = manifest.get("workspaces")
    return checked_patterns(listed.get("packages") if isinstance(listed, dict) else listed, f"{path}: `workspaces`")


def checked_patterns(listed: object, where: str) -> list[str]:
    """Return `listed`, which must be a list of patterns or None."""
    if listed is None:
        return []
    if not isinstance(listed, list) or not all(isinstance(pattern, str) for pattern in listed):
        raise InputError(f"{where} must be a list of folders", hint='write it as ["packages/*"]')
    return listed


def find_members(root: Path, patterns: Iterable[str]) -> list[str]:
    """Return the folders with a package.json that `patterns` select, relative to `root`. No link is followed."""
    chosen: set[str] = set()
    excluded: set[str] = set()
    for pattern in _without_braces(patterns, root):
        parts = posixpath.normpath(pattern.removeprefix("!")).split("/")
        (excluded if pattern.startswith("!") else chosen).update(_matching(root, parts))
    return sorted(folder for folder in chosen - excluded - {"."} if (root / folder / "package.json").is_file())


def _without_braces(patterns: Iterable[str], root: Path) -> list[str]:
    """Replace each pattern such as `{apps,libs}/*` with one for each alternative."""
    pending = list(patterns)
    plain: list[str] = []
    while pending:
        if len(pending) + len(plain) > limits.MAX_JS_PROJECT_FILES:
            raise InputError(f"the workspace in {root} has more than {limits.MAX_JS_PROJECT_FILES:,} patterns")
        pattern = pending.pop()
        if found := _BRACES.search(pattern):
            pending += [pattern[: found.start()] + each + pattern[found.end() :] for each in found[1].split(",")]
        else:
            plain.append(pattern)
    return plain


def _matching(root: Path, parts: Sequence[str]) -> set[str]:
    """Return the folders that match a pattern's parts. As in a shell, a wildcard does not match a leading dot."""
    folders = {"."}
    for part in parts:
        if part == "**":
            deeper = folders
            while deeper := _children(root, deeper, "*") - folders:
                folders = folders | deeper
        elif part in (".", ".."):
            folders = {posixpath.normpath(f"{folder}/{part}") for folder in folders}
        else:
            folders = _children(root, folders, part)
    return folders


def _children(root: Path, folders: Iterable[str], pattern: str) -> set[str]:
    found = set()
    for folder in folders:
        try:
            with os.scandir(root / folder) as entries:
                names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        except OSError:
            continue
        for name in names:
            is_hidden = name.startswith(".") and not pattern.startswith(".")
            if fnmatchcase(name, pattern) and not is_hidden and name not in _NEVER_SEARCHED:
                found.add(posixpath.normpath(f"{folder}/{name}"))
    return found
