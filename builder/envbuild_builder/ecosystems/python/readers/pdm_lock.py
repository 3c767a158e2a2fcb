"""Reading pdm.lock, in versions 4.0 to 4.5 of its format.

Since 4.4.1 each package usually lists its groups and its marker. In other locks the packages are found by following
their dependencies from the project's own.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex, search_order
from envbuild_builder.ecosystems.python.readers.checks import (
    check_names,
    check_python,
    check_python_range,
    holds_with_extras,
    read_toml,
    tool_table,
)
from envbuild_builder.ecosystems.python.readers.groups import DependencyGroups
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
from envbuild_builder.ecosystems.python.readers.pdm_settings import pdm_groups, pdm_indexes, warn_of_pdm_settings
from envbuild_builder.ecosystems.python.wanted import Need, Wanted, need_of, parse_requirement
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table
from envbuild_core.platform import PLATFORM

_REMEDY = "`pdm lock`"
_MAIN = "default"
_ROOT = "file:///${PROJECT_ROOT}/"


def read_pdm_lock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` what `pdm sync` would install in the guest, except local folders."""
    document = load_toml_lock(path, _REMEDY, wanted)
    top = read_toml(path.with_name("pyproject.toml"), wanted)
    if not top.values:
        raise InputError(f"{path} has no pyproject.toml beside it", hint="name the lock in the project's own folder")
    check_python(top.table("project", None).string("requires-python"), top.file, wanted)
    warn_of_pdm_settings(top, wanted)
    with reading(path, _REMEDY):
        metadata = document["metadata"]
        check_lock_version(path, "lock_version", metadata["lock_version"], "4.0", "4.5", _REMEDY)
        _check_targets(metadata, path, wanted)
        lock = _PdmLock(path, document, top, wanted)
        groups = lock.chosen_groups(python)
        lock.check_fresh(groups)
        lock.add(groups)


def pdm_hashes(top: Table) -> list[str]:
    """Return the `content_hash` of a pyproject.toml as each generation of PDM computes it, the newest first."""
    settings, project = tool_table(top, "pdm"), top.table("project", None).values
    own_groups, resolution = settings.table("dev-dependencies", None), settings.table("resolution", None).values
    standard = top.table("dependency-groups", None).values
    merged = {canonicalize_name(name): items for name, items in standard.items()}
    for name in own_groups.values:
        listed = merged.get(canonicalize_name(name))
        merged[canonicalize_name(name)] = [*(listed if isinstance(listed, list) else ()), *own_groups.strings(name)]
    common = {
        "sources": settings.values.get("source", []),
        "dependencies": project.get("dependencies", []),
        "optional-dependencies": project.get("optional-dependencies", {}),
        "requires-python": project.get("requires-python", ""),
    }
    overrides = resolution.get("overrides", settings.values.get("overrides", {}))
    generations: list[dict[str, object]] = [
        {"dev-dependencies": merged, "resolution": resolution},
        {"dev-dependencies": own_groups.values, "resolution": resolution},
        {"dev-dependencies": own_groups.values, "overrides": overrides},
    ]
    texts = (json.dumps(common | more, sort_keys=True, default=str) for more in generations)
    hashes = ["sha256:" + hashlib.sha256(text.encode()).hexdigest() for text in texts]
    return hashes[:1] if standard else hashes  # The older generations did not know [dependency-groups].


def _check_targets(metadata: Entry, path: Path, wanted: Wanted) -> None:
    """Raise `InputError` unless one of the environments that the lock was made for is like the guest."""
    if metadata.get("cross_platform") is False or (
        "targets" not in metadata and "cross_platform" not in metadata.get("strategy", ["cross_platform"])
    ):
        wanted.warnings.append(f"{path} was locked for one platform, which it does not name; it may lack packages")
    ranges = [
        SpecifierSet(target.get("requires_python", ""))
        for target in metadata.get("targets") or [{}]
        if _is_guests_platform(target.get("platform", "linux")) and target.get("implementation", "cpython") == "cpython"
    ]
    if not ranges:
        hint = "run `pdm lock --platform linux --append`"
        raise InputError(f"{path}: none of `metadata.targets` is CPython on {PLATFORM.machine} Linux", hint=hint)
    required = " or ".join(map(str, ranges))
    check_python_range(required, lambda version: any(version in each for each in ranges), path, wanted)


def _is_guests_platform(name: str) -> bool:
    return name == "linux" or (name.startswith("manylinux") and name.endswith(PLATFORM.machine))


class _PdmLock:
    """A parsed lock with its project's pyproject.toml, `top`."""

    def __init__(self, path: Path, document: Entry, top: Table, wanted: Wanted) -> None:
        self._path, self._metadata, self._top, self._wanted = path, document["metadata"], top, wanted
        self._project = top.table("project", None)
        self._groups = DependencyGroups(pdm_groups(top), top.file)
        optional = self._project.table("optional-dependencies", None)
        self._extras = {str(canonicalize_name(name)): optional.strings(name) for name in optional.values}
        excludes = tool_table(top, "pdm").table("resolution", None).strings("excludes")
        self._skipped = {canonicalize_name(name) for name in (*excludes, self._project.string("name") or "")}
        self._packages: dict[str, list[Entry]] = {}
        for package in document.get("package", []):
            self._packages.setdefault(canonicalize_name(package["name"]), []).append(package)

    def chosen_groups(self, python: PythonOptions) -> set[str]:
        """Return the groups to install. PDM counts the main dependencies and each extra as groups too."""
        check_names("group", python.groups or (), [*self._groups.names, _MAIN], self._top.file)
        check_names("extra", python.extras, self._extras, self._top.file)
        existing = {_MAIN, *self._groups.names, *self._extras}
        locked = set(map(canonicalize_name, self._metadata.get("groups") or existing))
        if python.groups is None and not python.extras and self._metadata.get("groups"):
            return existing & locked
        groups = locked.intersection(self._groups.names) if python.groups is None else python.groups
        chosen = existing & {_MAIN, *groups, *python.extras}
        if missing := sorted(chosen - locked):
            problem = f"{self._path}: `metadata.groups` lacks `{missing[0]}`"
            raise InputError(problem, hint=f"run `pdm lock --group {','.join(sorted(locked | chosen))}`")
        return chosen

    def check_fresh(self, groups: Collection[str]) -> None:
        """Raise `InputError` if the project's dependencies have changed since the lock was made."""
        if self._metadata.get("content_hash") in pdm_hashes(self._top):
            return
        overridden = tool_table(self._top, "pdm").table("resolution", None).table("overrides", None).values
        ignored = self._skipped | set(map(canonicalize_name, overridden))
        needs = [need for need in map(need_of, self._roots(groups)) if need.name not in ignored]
        reason = unmet(needs, {name: list(map(_version, same)) for name, same in self._packages.items()})
        # A lock that records its inputs stays fresh for as long as it satisfies them, whatever its hash.
        if reason or "lock_inputs" not in self._metadata:
            raise stale(self._path, self._top.file, reason or "its `content_hash` is of other dependencies", _REMEDY)

    def add(self, groups: Collection[str]) -> None:
        """Add the pins of the packages in `groups`, each tied to the indexes that PDM would search for it."""
        indexes = pdm_indexes(self._top, self._wanted)
        is_labelled = "inherit_metadata" in self._metadata.get("strategy", ())
        chosen: dict[str, Entry] = {}
        for name, package in self._labelled(groups) if is_labelled else self._reachable(groups):
            # A package that is required with extras has a second entry, which may lack the files.
            if name not in chosen or not package.get("extras"):
                chosen[name] = package
        for name, package in chosen.items():
            with reading(self._path, _REMEDY, name):
                if need := self._need(name, package):
                    self._wanted.needs.append(need)
                    searched = [index for group in search_order(indexes, name) for index in group]
                    self._wanted.indexes += [ProjectIndex(each.url, each.file, tied=(name,)) for each in searched]

    def _labelled(self, groups: Collection[str]) -> Iterator[tuple[str, Entry]]:
        for name, same in self._packages.items():
            for package in same:
                with reading(self._path, _REMEDY, name):
                    labels = set(map(canonicalize_name, package.get("groups") or groups))
                    where, marker = f"{self._path}: the package {name}", package.get("marker")
                    applies = not marker or holds_with_extras(marker, (), where, self._wanted)
                if applies and labels.intersection(groups) and name not in self._skipped:
                    yield name, package

    def _reachable(self, groups: Collection[str]) -> Iterator[tuple[str, Entry]]:
        pending, seen = list(self._roots(groups)), set()
        while pending:
            need = need_of(pending.pop())
            if (need.name, need.extras) in seen:
                continue
            seen.add((need.name, need.extras))
            if need.name == canonicalize_name(self._project.string("name") or ""):
                pending += self._roots(need.extras)
            if need.name in self._skipped:
                continue
            if need.name not in self._packages:
                raise stale(self._path, self._top.file, f"it lacks {need.name}", _REMEDY)
            for package in self._packages[need.name]:
                with reading(self._path, _REMEDY, need.name):
                    if set(map(canonicalize_name, package.get("extras", ()))) <= set(need.extras):
                        pending += self._applicable(package.get("dependencies", ()), f"{self._path}: {need.name}")
                        yield need.name, package

    def _roots(self, groups: Collection[str]) -> Iterator[Requirement]:
        """Yield the project's own requirements in `groups` whose markers hold in the guest."""
        for group in groups:
            texts = self._project.strings("dependencies") if group == _MAIN else self._extras.get(group, ())
            listed = map(str, self._groups.resolve(group)) if group in self._groups.names else ()
            yield from self._applicable([*texts, *listed], str(self._top.file))

    def _applicable(self, texts: Collection[str], where: str) -> list[Requirement]:
        requirements = (parse_requirement(text, where) for text in texts)
        return [each for each in requirements if self._wanted.applies(each.marker, where, extra="")]

    def _need(self, name: str, package: Entry) -> Need | None:
        """Return the pin of one package, or None for a local folder."""
        url, local, subdirectory = package.get("url"), package.get("path"), package.get("subdirectory")
        if url and url.startswith(_ROOT):
            local, url = url.removeprefix(_ROOT) or ".", None
        if system := next((each for each in ("git", "hg", "svn", "bzr") if each in package), None):
            revision = package.get("revision") or package.get("ref")
            return settled(
                name, _version(package), repository_address(system, package[system], revision, subdirectory), ()
            )
        if local and not (self._path.parent / local).is_file() and not local.endswith((".whl", ".tar.gz", ".zip")):
            add_folder(name, local, self._path, self._wanted)
            return None
        direct = address(location(url, local, self._path), subdirectory) if url or local else None
        files = package.get("files") or self._metadata.get("files", {}).get(
            f"{package['name']} {package.get('version')}", []
        )
        names = [file.get("file") or file.get("url") for file in files]
        return settled(name, _version(package), direct, [file["hash"] for file in files], names)


def _version(package: Entry) -> Version | None:
    return Version(package["version"]) if "version" in package else None
