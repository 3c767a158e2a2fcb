"""Reading uv.lock."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.version import Version

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import (
    check_names,
    check_python,
    holds_with_extras,
    read_toml,
    tool_table,
)
from envbuild_builder.ecosystems.python.readers.locked import (
    Entry,
    add_folder,
    address,
    load_toml_lock,
    location,
    reading,
    settled,
    stale,
    unmet,
)
from envbuild_builder.ecosystems.python.readers.uv_settings import UvSettings
from envbuild_builder.ecosystems.python.wanted import Wanted, need_of, parse_requirement
from envbuild_core.errors import check_format

_REMEDY = "`uv lock`"


def read_uv_lock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` what `uv sync` would install in the guest, with `--all-packages` if the project is installed."""
    if not wanted.earlier_rules:
        settings = UvSettings.of(path.parent, wanted)
        settings.warn_of_ignored(wanted, locked=True)
        if python.groups is None:
            python = python._replace(groups=settings.default_groups())
    document = load_toml_lock(path, _REMEDY, wanted)
    check_python(document.get("requires-python"), path, wanted)
    with reading(path, _REMEDY):
        check_format(str(path), document["version"], 1)
        packages: dict[str, list[Entry]] = {}
        for package in document.get("package", []):
            packages.setdefault(package["name"], []).append(package)
        if not wanted.earlier_rules:
            _warn_if_stale(packages, path, wanted)
        pending, choices = _uv_roots(document, python, path)
        seen: dict[int, set[str]] = {}
        while pending:
            edge = pending.pop()
            if "marker" in edge and not holds_with_extras(edge["marker"], choices, str(path), wanted):
                continue
            same = [each for each in packages[edge["name"]] if edge.get("version") in (None, each.get("version"))]
            package = next(each for each in same if edge.get("source") in (None, each["source"]))
            if id(package) not in seen:
                pending += package.get("dependencies", [])
                _add_package(package, path, wanted)
            done = seen.setdefault(id(package), set())
            for extra in set(edge.get("extra", ())) - done:
                pending += package.get("optional-dependencies", {}).get(extra, [])
                done.add(extra)


def _warn_if_stale(packages: Mapping[str, list[Entry]], path: Path, wanted: Wanted) -> None:
    """Warn if the lock does not meet the project's main dependencies. It is used all the same, as `--frozen` would."""
    top = read_toml(path.with_name("pyproject.toml"))
    settings, where = tool_table(top, "uv"), str(top.file)
    if "override-dependencies" in settings or "exclude-dependencies" in settings:
        return  # With these, a fresh lock need not meet the dependencies either.
    asked = (parse_requirement(text, where) for text in top.table("project", None).strings("dependencies"))
    needs = [need_of(each) for each in asked if not each.marker]
    versions = {
        name: [Version(each["version"]) if "version" in each else None for each in same]
        for name, same in packages.items()
    }
    if reason := unmet(needs, versions):
        wanted.warnings.append(str(stale(path, top.file, reason, _REMEDY)))


def _uv_roots(document: Mapping[str, Any], python: PythonOptions, path: Path) -> tuple[list[Entry], set[str]]:
    """Return the first dependencies to follow, and the names that uv's markers give the chosen extras and groups."""
    taken = python.groups or ()
    members = [package for package in document.get("package", []) if package["source"].keys() & {"editable", "virtual"}]
    roots = [package for package in members if "." in package["source"].values()] or members
    if python.project:
        roots += [package for package in _other_members(document, members) if package not in roots]
    groups = [(root["name"], root.get("dev-dependencies", {})) for root in roots]
    declared = [name for root in roots for name in root.get("metadata", {}).get("requires-dev", {})]
    shared = document.get("manifest", {}).get("dependency-groups", {})
    check_names("group", taken, {*declared, *shared, *(name for _, table in groups for name in table)}, path)
    extras = [extra for root in roots for extra in root.get("metadata", {}).get("provides-extras", ())]
    extras += [extra for root in roots for extra in root.get("optional-dependencies", {})]
    check_names("extra", python.extras, set(extras), path)
    edges: list[Entry] = [{"name": root["name"], "source": root["source"], "extra": python.extras} for root in roots]
    edges += [edge for _, table in groups for group in taken for edge in table.get(group, [])]
    for requirement in (item for group in taken for item in shared.get(group, [])):
        edges.append({**requirement, "extra": requirement.get("extras", ())})
    chosen = [*(("extra", name) for name in python.extras), *(("group", name) for name in taken)]
    return edges, {f"{kind}-{len(root['name'])}-{root['name']}-{name}" for root in roots for kind, name in chosen}


def _other_members(document: Mapping[str, Any], local: list[Entry]) -> list[Entry]:
    """Return the workspace's members among the `local` packages, apart from those that conflict with others."""
    names = set(document.get("manifest", {}).get("members", ()))
    names -= {side["package"] for sides in document.get("conflicts", ()) for side in sides if len(side) == 1}
    return [package for package in local if package["name"] in names]


def _add_package(package: Entry, path: Path, wanted: Wanted) -> None:
    """Add the pin of one package, and the index that it comes from. A local folder has no pin."""
    source, url = package["source"], None
    if source.keys() & {"editable", "virtual", "directory"}:
        add_folder(package["name"], source.get("editable") or source.get("directory") or ".", path, wanted)
        return
    if "git" in source:
        parts = urlsplit(source["git"])
        subdirectory = parse_qs(parts.query).get("subdirectory", [""])[0]
        url = address(f"git+{source['git'].partition('#')[0].partition('?')[0]}@{parts.fragment}", subdirectory)
    elif "url" in source or "path" in source:
        url = address(location(source.get("url"), source.get("path"), path), source.get("subdirectory"))
    files = [*package.get("wheels", []), *([package["sdist"]] if "sdist" in package else [])]
    version = Version(package["version"]) if "version" in package else None
    names = [file.get("url") or file.get("path") or "" for file in files]
    need = settled(package["name"], version, url, [file["hash"] for file in files if "hash" in file], names)
    wanted.needs.append(need)
    if "registry" in source and not wanted.earlier_rules:
        wanted.indexes.append(ProjectIndex(str(source["registry"]), path, tied=(need.name,)))
