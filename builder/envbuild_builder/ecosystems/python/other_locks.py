"""uv.lock and pylock.toml. Their versions and hashes are kept, and their indexes' addresses are not."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.project import check_names, check_python
from envbuild_builder.ecosystems.python.wanted import Need, Wanted, marker_environment
from envbuild_builder.spec.loading import Python
from envbuild_core.errors import InputError, check_format
from envbuild_core.parsing.tables import parse_toml
from envbuild_core.text import read_text

_Package = Mapping[str, Any]
_CHOICE = re.compile(r"extra (==|!=) '([^']*)'")


def read_uv_lock(path: Path, python: Python, wanted: Wanted) -> None:
    """What `uv sync` would install in the guest, without the workspace's own members."""
    with _reading(path, wanted) as document:
        check_format(str(path), document["version"], 1)
        packages: dict[str, list[_Package]] = {}
        for package in document.get("package", []):
            packages.setdefault(package["name"], []).append(package)
        pending, choices = _uv_roots(document, python, path)
        seen: dict[int, set[str]] = {}
        while pending:
            edge = pending.pop()
            if "marker" in edge and not wanted.applies(_uv_marker(edge["marker"], choices), str(path)):
                continue
            same = [each for each in packages[edge["name"]] if edge.get("version") in (None, each.get("version"))]
            package = next(each for each in same if edge.get("source") in (None, each["source"]))
            if id(package) not in seen:
                pending += package.get("dependencies", [])
                wanted.needs += _uv_need(package, path)
            done = seen.setdefault(id(package), set())
            for extra in set(edge.get("extra", ())) - done:
                pending += package.get("optional-dependencies", {}).get(extra, [])
                done.add(extra)


def read_pylock(path: Path, python: Python, wanted: Wanted) -> None:
    with _reading(path, wanted) as document:
        check_format(str(path), Version(document["lock-version"]).major, 1)
        defaults = document.get("default-groups", [])
        check_names("group", python.groups, map(canonicalize_name, document.get("dependency-groups", [])), path)
        check_names("extra", python.extras, map(canonicalize_name, document.get("extras", [])), path)
        chosen = {"extras": frozenset(python.extras), "dependency_groups": frozenset((*python.groups, *defaults))}
        guest: dict[str, str | frozenset[str]] = {**marker_environment(wanted.release), **chosen}

        def holds(marker: str) -> bool:
            return Marker(marker).evaluate(guest, context="lock_file")

        if document.get("environments") and not any(map(holds, document["environments"])):
            raise InputError(f"{path} is not locked for Linux with Python {wanted.release.python}")
        for package in document.get("packages", []):
            if "directory" not in package and ("marker" not in package or holds(package["marker"])):
                wanted.needs.append(_pylock_need(package, path))


@contextmanager
def _reading(path: Path, wanted: Wanted) -> Iterator[dict[str, Any]]:
    document = parse_toml(read_text(path), path)
    wanted.files.append(path)
    check_python(document.get("requires-python"), path, wanted)
    try:
        yield document
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as error:
        problem = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error) or "a pin is missing"
        raise InputError(f"{path} is not a valid lock: {problem}", hint="make it again with its own tool") from None


def _uv_roots(document: Mapping[str, Any], python: Python, path: Path) -> tuple[list[_Package], set[str]]:
    """The first edges to follow, and the names that uv's markers give the chosen extras and groups."""
    members = [package for package in document.get("package", []) if package["source"].keys() & {"editable", "virtual"}]
    roots = [package for package in members if "." in package["source"].values()] or members
    groups = [(root["name"], root.get("dev-dependencies", {})) for root in roots]
    declared = [name for root in roots for name in root.get("metadata", {}).get("requires-dev", {})]
    shared = document.get("manifest", {}).get("dependency-groups", {})
    check_names("group", python.groups, {*declared, *shared, *(name for _, table in groups for name in table)}, path)
    extras = [extra for root in roots for extra in root.get("metadata", {}).get("provides-extras", ())]
    extras += [extra for root in roots for extra in root.get("optional-dependencies", {})]
    check_names("extra", python.extras, set(extras), path)
    edges: list[_Package] = [{"name": root["name"], "source": root["source"], "extra": python.extras} for root in roots]
    edges += [edge for _, table in groups for group in python.groups for edge in table.get(group, [])]
    for requirement in (item for group in python.groups for item in shared.get(group, [])):
        edges.append({**requirement, "extra": requirement.get("extras", ())})
    chosen = [*(("extra", name) for name in python.extras), *(("group", name) for name in python.groups)]
    return edges, {f"{kind}-{len(root['name'])}-{root['name']}-{name}" for root in roots for kind, name in chosen}


def _uv_marker(text: str, choices: set[str]) -> Marker:
    """uv tests `extra` against a set, which a standard marker cannot, so each such test becomes a constant."""
    return Marker(_CHOICE.sub(lambda test: f"os_name {'!=' if _holds(test, choices) else '=='} ''", text))


def _holds(test: re.Match[str], choices: set[str]) -> bool:
    return (test[2] in choices) == (test[1] == "==")


def _uv_need(package: _Package, path: Path) -> list[Need]:
    source, url = package["source"], None
    if source.keys() & {"editable", "virtual", "directory"}:
        return []
    if "git" in source:
        parts = urlsplit(source["git"])
        subdirectory = parse_qs(parts.query).get("subdirectory", [""])[0]
        url = _url(f"git+{source['git'].partition('#')[0].partition('?')[0]}@{parts.fragment}", subdirectory)
    elif "url" in source or "path" in source:
        url = _url(_location(source, path), source.get("subdirectory"))
    files = [*package.get("wheels", []), *([package["sdist"]] if "sdist" in package else [])]
    return [_settled(package, url, [file["hash"] for file in files if "hash" in file])]


def _pylock_need(package: _Package, path: Path) -> Need:
    url = None
    if vcs := package.get("vcs"):
        url = _url(f"{vcs['type']}+{_location(vcs, path)}@{vcs['commit-id']}", vcs.get("subdirectory"))
    elif archive := package.get("archive"):
        url = _url(_location(archive, path), archive.get("subdirectory"))
    files = [*package.get("wheels", []), *(package[key] for key in ("sdist", "archive") if key in package)]
    return _settled(package, url, [f"{name}:{value}" for file in files for name, value in file["hashes"].items()])


def _settled(package: _Package, url: str | None, hashes: Iterable[str]) -> Need:
    specifier = f"=={Version(package['version'])}" if "version" in package or not url else ""
    strong = tuple(sorted(value.lower() for value in hashes if value.startswith(("sha256:", "sha384:", "sha512:"))))
    return Need(canonicalize_name(package["name"], validate=True), specifier, url=url, hashes=strong, settled=True)


def _location(table: _Package, path: Path) -> str:
    return str(table["url"]) if "url" in table else (path.parent / str(table["path"])).resolve().as_uri()


def _url(base: str, subdirectory: str | None) -> str:
    return f"{base}#subdirectory={subdirectory}" if subdirectory else base
