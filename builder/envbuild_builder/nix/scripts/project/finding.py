"""Finds a package's source in the workspace, which need not be the folder that the spec was in."""

import os
import re
from functools import cached_property

SEARCH_DEPTH = 3
UNSEARCHED = ("node_modules", "site-packages", "tests", "test")
BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


class PackageFinder:
    """Looks for packages in one workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace

    def find(self, name: str, folder: str) -> str | None:
        """Return where the package `name` is, which was in `folder` relative to the spec, or None if it is absent.

        If it is not in that place, the workspace may be a folder above or below the spec's, so it is searched.
        """
        expected = os.path.normpath(os.path.join(self._workspace, folder))
        is_inside = f"{expected}/".startswith(f"{self._workspace}/")
        if is_inside and holds(expected, name):
            return expected
        if name:
            return next((place for place in self._candidates if holds(place, name)), None)
        # A package with no known name cannot be told from others, so only a spec that lay inside it is allowed for.
        return self._workspace if set(folder.split("/")) == {os.pardir} and holds(self._workspace, name) else None

    @cached_property
    def _candidates(self) -> list[str]:
        """The folders that hold some package, the shallowest first."""
        found = []
        for place, folders, files in os.walk(self._workspace):
            if any(name in files for name in BUILD_FILES):
                found.append(place)
            is_deepest = place.removeprefix(self._workspace).count("/") == SEARCH_DEPTH
            folders[:] = [name for name in folders if not (is_deepest or name in UNSEARCHED or name.startswith("."))]
        return sorted(found, key=lambda place: (place.count("/"), place))


def holds(folder: str, name: str) -> bool:
    """Return whether `folder` holds the package `name`. An empty name stands for one that only its own code knows."""
    pyproject, setup_py, setup_cfg = (read(f"{folder}/{file}") for file in BUILD_FILES)
    if stated := stated_name(pyproject):
        return re.sub(r"[-_.]+", "-", stated).lower() == name
    if not name:
        return bool(setup_py) or "build-system" in pyproject
    spelling = "[-_.]+".join(map(re.escape, name.split("-")))
    # In setup.py the name may be assigned to a variable first. A pyproject.toml that is damaged is left to its backend.
    assignment = rf"""(?im)=\s*["']{spelling}["']|^name\s*[=:]\s*{spelling}\s*$"""
    return any(re.search(assignment, text) for text in (setup_py, setup_cfg, pyproject))


def stated_name(pyproject: str) -> str:
    """Return the name in the text of a pyproject.toml, or nothing if it has none or is damaged."""
    if not pyproject:
        return ""
    import tomllib

    try:
        document = tomllib.loads(pyproject)
        return str(document.get("project", {}).get("name") or document["tool"]["poetry"]["name"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""


def read(path: str) -> str:
    """Return a file's text, which is empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return ""
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if is_utf16 else "utf-8", errors="replace").removeprefix("\ufeff")
