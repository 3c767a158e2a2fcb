"""The `[python]` table that `envbuild init` proposes for a project."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envbuild_builder.spec.local_files import files_present
from envbuild_builder.spec.releases import DEFAULT_RELEASE, RELEASES
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import read_text

_PYPROJECT = "pyproject.toml"
_TEST_REQUIREMENTS = (
    *(f"requirements{joint}{purpose}.txt" for purpose in ("dev", "test", "tests") for joint in "-_/"),
    *(f"{purpose}{joint}requirements.txt" for purpose in ("dev", "test") for joint in "-_"),
)
_TEST_GROUPS = ("dev", "test", "tests", "testing")


def propose_table(folder: Path) -> dict[str, object]:
    """Return the table for the project in `folder`, or an empty one if nothing there belongs to Python."""
    path = folder / _PYPROJECT
    top = Table(parse_toml(read_text(path), path) if path.is_file() else {}, None, path)
    project, groups = top.table("project", None), top.table("dependency-groups", None)
    main_files = files_present(folder, "requirements.txt", "requirements/base.txt")[:1]
    test_files = files_present(folder, *_TEST_REQUIREMENTS)[:1]
    test_packages: list[str] = []
    if test_files and main_files and not re.search(r"(?m)^(-r|--requirement)", read_text(folder / test_files[0])):
        # `from` takes one file, and the tests' file does not include the main one, so its lines go into the spec.
        test_packages = _requirement_lines(folder / test_files.pop())

    sources = files_present(folder, "uv.lock", "pylock.toml")  # The candidates for `from`, the best first.
    lists_dependencies = "dependencies" in project or "optional-dependencies" in project or groups.values
    if lists_dependencies and (project.values or not main_files):
        sources.append(_PYPROJECT)
    sources += [*test_files, *main_files]
    if project.values:
        sources.append(_PYPROJECT)
    sources += files_present(folder, "setup.py")
    if not sources:
        return {"packages": []} if path.is_file() else {}

    table: dict[str, object] = {"version": _python_version(folder, project), "from": sources[0]}
    if sources[0] in ("uv.lock", _PYPROJECT):
        if names := _names_for_tests(groups.values):
            table["groups"] = names
        if names := _names_for_tests(project.values.get("optional-dependencies")):
            table["extras"] = names
    if test_packages and sources[0] in main_files:
        table["packages"] = test_packages
    return table


def _requirement_lines(path: Path) -> list[str]:
    """Return the requirements in a file, without comments and options."""
    lines = (re.sub(r"(^|\s)#.*|\\$", "", line).strip() for line in read_text(path).split("\n"))
    return [line for line in lines if line and not line.startswith("-")]


def _names_for_tests(table: object) -> list[str]:
    """Return the groups or extras in `table` whose names suggest that the tests need them."""
    return [name for name in _TEST_GROUPS if isinstance(table, Mapping) and name in table]


def _python_version(folder: Path, project: Table) -> str:
    """Choose a version that the project allows: the one in .python-version if possible, and else the newest."""
    pinned = read_text(folder / ".python-version").strip() if files_present(folder, ".python-version") else ""
    releases = sorted(
        RELEASES.values(), key=lambda each: (not f"{pinned}.".startswith(f"{each.python}."), -each.number)
    )
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(project.string("requires-python") or "")
        releases = [release for release in releases if release.python_full in allowed]
    return (releases[0] if releases else DEFAULT_RELEASE).python
