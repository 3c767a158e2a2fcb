"""A first spec for a folder, from the dependency files that it holds."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envbuild_builder.spec.loading import DEFAULT_SPEC
from envbuild_builder.spec.releases import DEFAULT_RELEASE, RELEASES
from envbuild_core.errors import InputError
from envbuild_core.files import write_atomic
from envbuild_core.image.manifest import check_image_name, is_image_name
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import read_text

_PYTHON_LOCKS = ("uv.lock", "pylock.toml")
_TEST_REQUIREMENTS = (
    *(f"requirements{joint}{purpose}.txt" for purpose in ("dev", "test", "tests") for joint in "-_/"),
    *(f"{purpose}{joint}requirements.txt" for purpose in ("dev", "test") for joint in "-_"),
)
_NPM_SOURCES = ("npm-shrinkwrap.json", "package-lock.json", "package.json")
_UNREAD_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile", "yarn.lock", "pnpm-lock.yaml", "bun.lock")
_FOR_TESTS = ("dev", "test", "tests", "testing")


@dataclass(frozen=True)
class Starter:
    name: str
    path: Path
    sources: tuple[str, ...]
    """The project's files that the spec takes packages from."""
    unread: tuple[str, ...]
    """Other tools' locks, whose pins the spec cannot keep."""


def write_starter(folder: Path, name: str | None = None) -> Starter:
    path = folder / DEFAULT_SPEC
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists already", hint="edit it, or remove it to start again")
    name = _image_name(folder.resolve().name) if name is None else check_image_name(name)
    tables = {"debian": {"packages": _debian(folder)}, "python": _python(folder), "npm": _npm(folder)}
    lines = [f'name = "{name}"']
    for title, table in tables.items():
        if table:
            lines += ["", f"[{title}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    lines += ["", "[sandbox]", 'memory = "2GiB"', 'allow_hosts = []  # such as "@pypi", "@npm" or "api.example.com"']
    write_atomic(path, "".join(f"{line}\n" for line in lines).encode())
    sources = tuple(str(table["from"]) for table in tables.values() if "from" in table)
    return Starter(name, path, sources, tuple(_present(folder, *_UNREAD_LOCKS)))


def _present(folder: Path, *names: str) -> list[str]:
    return [name for name in names if (folder / name).is_file()]


def _image_name(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9_]+", "-", plain).strip("-_")[:64]
    return name if is_image_name(name) else "sandbox"


def _debian(folder: Path) -> list[str]:
    compilers = ["g++", "cmake", "make"] if _present(folder, "CMakeLists.txt") else []
    return sorted({"git", *compilers, *(["make"] if _present(folder, "Makefile", "GNUmakefile") else [])})


def _python(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    top = Table(parse_toml(read_text(path), path) if path.is_file() else {}, None, path)
    project, groups = top.table("project", None), top.table("dependency-groups", None)
    listing = "dependencies" in project or "optional-dependencies" in project or groups.values
    for_tests = _present(folder, *_TEST_REQUIREMENTS)[:1]
    plain = _present(folder, "requirements.txt", "requirements/base.txt")[:1]
    if for_tests and plain and not re.search(r"(?m)^(-r|--requirement)", read_text(folder / for_tests[0])):
        for_tests, beside = [], _requirement_lines(folder / for_tests[0])
    else:
        beside = []
    sources = [
        *_present(folder, *_PYTHON_LOCKS),
        *([path.name] if listing and not (plain and not project.values) else []),
        *for_tests,
        *plain,
        *([path.name] if project.values else []),
        *_present(folder, "setup.py"),
    ]
    if not sources:
        return {"packages": []} if path.is_file() or not _present(folder, *_NPM_SOURCES) else {}
    table: dict[str, Any] = {"version": _python_version(folder, project), "from": sources[0]}
    if sources[0] in ("uv.lock", path.name):
        chosen = {
            "groups": _for_tests(groups.values),
            "extras": _for_tests(project.values.get("optional-dependencies")),
        }
        table |= {key: names for key, names in chosen.items() if names}
    return table | ({"packages": beside} if beside and sources[0] in plain else {})


def _requirement_lines(path: Path) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*|\\$", "", line).strip() for line in read_text(path).split("\n"))
    return [line for line in lines if line and not line.startswith("-")]


def _for_tests(table: object) -> list[str]:
    return [name for name in _FOR_TESTS if isinstance(table, Mapping) and name in table]


def _python_version(folder: Path, project: Table) -> str:
    """The one that .python-version names, else the default, else any that the project allows."""
    pinned = read_text(folder / ".python-version").strip() if _present(folder, ".python-version") else ""
    releases = sorted(
        RELEASES.values(), key=lambda each: (not f"{pinned}.".startswith(f"{each.python}."), -each.number)
    )
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(project.string("requires-python") or "")
        releases = [release for release in releases if release.python_full in allowed]
    return (releases[0] if releases else DEFAULT_RELEASE).python


def _npm(folder: Path) -> dict[str, Any]:
    return {"from": sources[0], "allow_scripts": []} if (sources := _present(folder, *_NPM_SOURCES)) else {}
