"""Reading poetry.lock, in every version of its format up to 2.1.

In 2.1 each package lists its groups and its markers. In older locks the packages are found as Poetry finds them, by
following their dependencies from the project's own.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.project_indexes import PUBLIC, ProjectIndex, comparable_address
from envbuild_builder.ecosystems.python.readers.checks import holds_with_extras, read_toml, tool_table
from envbuild_builder.ecosystems.python.readers.locked import (
    Entry,
    add_folder,
    address,
    check_lock_version,
    load_toml_lock,
    location,
    reading,
    repository_address,
    settled,
    stale,
    unmet,
)
from envbuild_builder.ecosystems.python.readers.poetry.notation import PoetryDependency, allows_python, dependencies
from envbuild_builder.ecosystems.python.readers.poetry.tables import PoetryProject
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table

_REMEDY = "`poetry lock`"
_NEVER_LOCKED = ("pip", "setuptools", "wheel", "distribute")
"""The packages that Poetry left out of its locks before version 1.2."""
_LISTED = re.compile(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?")
"""Matches the name and extras that start an item under `[package.extras]`. The rest is often not valid PEP 508."""


def read_poetry_lock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` what `poetry install` would install in the guest, except local folders."""
    document = load_toml_lock(path, _REMEDY, wanted)
    top = read_toml(path.with_name("pyproject.toml"), wanted)
    if not top.values:
        raise InputError(f"{path} has no pyproject.toml beside it", hint="name the lock in the project's own folder")
    project = PoetryProject(top, wanted)
    groups = project.choose(python.groups, python.extras)
    with reading(path, _REMEDY):
        metadata = document["metadata"]
        version = check_lock_version(path, "lock-version", metadata.get("lock-version", "1.0"), "1.0", "2.1", _REMEDY)
        lock, is_labelled = _PoetryLock(path, document, project, wanted), version >= Version("2.1")
        if metadata["content-hash"] not in poetry_hashes(top)[: 2 if is_labelled else None]:
            needs = [each.need for each in project.dependencies(groups, python.extras)]
            reason = unmet([need for need in needs if need.name not in _NEVER_LOCKED], lock.versions())
            raise stale(path, top.file, reason or "its `content-hash` is of other dependencies", _REMEDY)
        if is_labelled:
            chosen = lock.labelled(groups, python.extras)
        else:
            chosen = lock.reachable(project.dependencies(groups, python.extras))
        for name, package in chosen.items():
            with reading(path, _REMEDY, name):
                lock.add(name, package)


def poetry_hashes(top: Table) -> list[str]:
    """Return the `content-hash` of a pyproject.toml as Poetry 2.3, Poetry 2.0 and Poetry 1 compute it."""
    poetry, project = tool_table(top, "poetry").values, top.table("project", None).values
    keys = ("requires-python", "dependencies", "optional-dependencies")
    standard = {"project": {key: project[key] for key in keys if key in project}}
    always = ("dependencies", "dev-dependencies", "source", "extras")
    own = {key: poetry[key] for key in (*always, "group") if key in poetry}
    hashes = []
    for tables in ({**standard, "dependency-groups": top.values.get("dependency-groups")}, standard, {}):
        used = {name: table for name, table in tables.items() if table}
        content = {**used, "tool": {"poetry": own}} if used else dict.fromkeys(always) | own
        hashes.append(hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest())
    return hashes


class _PoetryLock:
    """A parsed lock, and the project that it belongs to."""

    def __init__(self, path: Path, document: Entry, project: PoetryProject, wanted: Wanted) -> None:
        self._path, self._project, self._wanted = path, project, wanted
        self._packages: dict[str, list[Entry]] = {}
        for package in document["package"]:
            self._packages.setdefault(canonicalize_name(package["name"]), []).append(package)
        # Before format 2.0 the files are listed apart from their packages, and at first only their hashes were.
        metadata = document["metadata"]
        self._files = {canonicalize_name(name): files for name, files in metadata.get("files", {}).items()}
        for name, hashes in metadata.get("hashes", {}).items():
            self._files[canonicalize_name(name)] = [{"hash": f"sha256:{value}"} for value in hashes]

    def versions(self) -> dict[str, list[Version]]:
        """Return the locked versions of each package."""
        return {name: [self._version(package) for package in same] for name, same in self._packages.items()}

    def labelled(self, groups: Collection[str], extras: Collection[str]) -> dict[str, Entry]:
        """Return the packages whose marker for one of `groups` holds, by name."""
        chosen: dict[str, Entry] = {}
        for name, same in self._packages.items():
            where = f"{self._path}: the package {name}"
            for package in same:
                with reading(self._path, _REMEDY, name):
                    markers = package.get("markers", "*")
                    own = [group for group in package["groups"] if canonicalize_name(group) in groups]
                    texts = [markers if isinstance(markers, str) else markers.get(group, "*") for group in own]
                    texts = [text for text in texts if text != "<empty>"]
                    if not any(
                        text in ("*", "") or holds_with_extras(text, extras, where, self._wanted) for text in texts
                    ):
                        continue
                    if name in chosen:
                        raise ValueError("two of its entries apply to Linux with these groups and extras")
                    chosen[name] = package
        return chosen

    def reachable(self, roots: list[PoetryDependency]) -> dict[str, Entry]:
        """Return the packages that `roots` lead to, by name.

        A lock may hold several versions of a package. The newest that fits is tried, and if a dependency that is met
        later rules it out, the search starts again with that dependency known from the start.
        """
        known: list[PoetryDependency] = []
        while isinstance(result := self._follow(roots, known), PoetryDependency):
            known.append(result)
        return result

    def add(self, name: str, package: Entry) -> None:
        """Add the pin of one package to `wanted`, with the index that it comes from. A local folder has no pin."""
        source, path, url = package.get("source", {}), self._path, None
        kind, subdirectory = source.get("type") or "legacy", source.get("subdirectory")
        files = package.get("files", self._files.get(canonicalize_name(name), []))
        if kind == "directory":
            add_folder(name, source["url"], path, self._wanted)
            return
        if kind == "git":
            revision = source.get("resolved_reference") or source["reference"]
            url, files = repository_address(kind, source["url"], revision, subdirectory), []
        elif kind in ("url", "file"):
            url = address(location(source["url"] if kind == "url" else None, source["url"], path), subdirectory)
        elif kind.lower() in ("legacy", "pypi"):
            self._wanted.indexes.append(ProjectIndex(source.get("url") or PUBLIC, path, tied=(name,)))
        else:
            raise ValueError(f"its source has the unknown type `{kind}`")
        hashes, names = [file["hash"] for file in files], [file.get("file") for file in files]
        self._wanted.needs.append(settled(name, self._version(package), url, hashes, names))

    def _follow(
        self, roots: list[PoetryDependency], known: list[PoetryDependency]
    ) -> dict[str, Entry] | PoetryDependency:
        """Return the packages that `roots` lead to, or the first dependency that rules out one that was chosen."""
        chosen: dict[str, Entry] = {}
        followed: set[tuple[str, tuple[str, ...]]] = set()
        pending = list(roots)
        for dependency in pending:
            name, extras = dependency.need.name, dependency.need.extras
            if name == self._project.name:
                continue
            if name not in self._packages:
                self._add_unlocked(dependency)
                continue
            with reading(self._path, _REMEDY, name):
                if name not in chosen:
                    chosen[name] = self._best(name, [dependency, *(each for each in known if each.need.name == name)])
                elif len(self._packages[name]) > 1 and not self._fits(chosen[name], dependency):
                    return dependency
                if (name, extras) not in followed:
                    followed.add((name, extras))
                    pending += self._dependencies(chosen[name], extras)
        return chosen

    def _best(self, name: str, asked: list[PoetryDependency]) -> Entry:
        """Return the newest entry of a package that fits what is `asked`, and if possible the guest's Python."""
        same, python = self._packages[name], self._wanted.release.python_full
        if len(same) == 1:
            return same[0]
        fitting = [package for package in same if all(self._fits(package, each) for each in asked)]
        if not fitting:
            raise ValueError("none of its locked versions fits all the packages that need it on Linux")
        return max(fitting, key=lambda each: (allows_python(each["python-versions"], python), self._version(each)))

    def _fits(self, package: Entry, dependency: PoetryDependency) -> bool:
        source, need = package.get("source", {}), dependency.need
        if dependency.folder:
            return bool(source.get("type") == "directory")
        if need.url:
            locked = location(None, source["url"], self._path) if source.get("type") == "file" else source.get("url")
            if source.get("type") == "git":
                locked = repository_address("git", locked, None, None)
            return bool(locked and need.url.startswith(locked))
        if dependency.source is not None:
            index = self._project.indexes()[dependency.source]
            if comparable_address(source.get("url") or PUBLIC, self._path.parent) != index.address:
                return False
        return need.allows(self._version(package))

    def _dependencies(self, package: Entry, extras: Collection[str]) -> Iterator[PoetryDependency]:
        """Yield the dependencies of a locked package that is installed with `extras`."""
        offered = {canonicalize_name(name): items for name, items in package.get("extras", {}).items()}
        chosen, listed = [canonicalize_name(extra) for extra in extras], set()
        for extra in chosen:
            for match in filter(None, map(_LISTED.match, offered.get(extra, ()))):
                listed.add(canonicalize_name(match[1]))
                if canonicalize_name(match[1]) == canonicalize_name(package["name"]):
                    more = {canonicalize_name(each.strip()) for each in (match[2] or "").split(",")}
                    chosen += sorted(more.difference(chosen))
        for name, value in package.get("dependencies", {}).items():
            found = dependencies(name, value, chosen, self._path, self._wanted)
            yield from (each for each in found if not each.optional or each.need.name in listed)

    def _add_unlocked(self, dependency: PoetryDependency) -> None:
        need = dependency.need
        if need.name not in _NEVER_LOCKED:
            raise stale(self._path, self._path.with_name("pyproject.toml"), f"it lacks {need.name}", _REMEDY)
        self._wanted.warnings.append(f"{self._path} does not pin {need.name}, so envbuild chooses its version")
        self._wanted.needs.append(need)

    def _version(self, package: Entry) -> Version:
        with reading(self._path, _REMEDY, package["name"]):
            return Version(package["version"])
