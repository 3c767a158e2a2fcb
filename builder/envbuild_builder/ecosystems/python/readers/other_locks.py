"""Reading other tools' locks: uv.lock and pylock.toml.

Their versions and hashes are kept. Their indexes' addresses are not, since indexes come from the user's own
configuration.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging import pylock
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.project import check_names, check_python
from envbuild_builder.ecosystems.python.wanted import Need, Wanted, marker_environment
from envbuild_core.errors import InputError, check_format
from envbuild_core.parsing.tables import parse_toml
from envbuild_core.text import read_text

_TomlTable = Mapping[str, Any]
_INVALID = (LookupError, TypeError, ValueError, AttributeError, StopIteration)
"""What reading a lock with a missing or mistyped value raises."""
_EXTRA_TEST = re.compile(r"extra (==|!=) '([^']*)'")


def read_uv_lock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` what `uv sync` would install in the guest, except the workspace's own members."""
    with _reading(path, wanted) as document:
        check_format(str(path), document["version"], 1)
        packages: dict[str, list[_TomlTable]] = {}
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


def read_pylock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` the packages of a pylock.toml whose markers hold in the guest, except local folders."""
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
        for table in document.get("packages", []):
            if "directory" not in table and ("marker" not in table or holds(table["marker"])):
                wanted.needs.append(_pylock_need(_pylock_package(table), path))


@contextmanager
def _reading(path: Path, wanted: Wanted) -> Iterator[dict[str, Any]]:
    """Yield a lock's parsed TOML, and turn a missing or mistyped value in it into an error that names the file."""
    document = parse_toml(read_text(path), path)
    wanted.files.append(path)
    check_python(document.get("requires-python"), path, wanted)
    try:
        yield document
    except _INVALID as error:
        problem = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error) or "a pin is missing"
        raise InputError(f"{path} is not a valid lock: {problem}", hint="make it again with its own tool") from None


def _uv_roots(document: Mapping[str, Any], python: PythonOptions, path: Path) -> tuple[list[_TomlTable], set[str]]:
    """Return the first dependencies to follow, and the names that uv's markers give the chosen extras and groups."""
    members = [package for package in document.get("package", []) if package["source"].keys() & {"editable", "virtual"}]
    roots = [package for package in members if "." in package["source"].values()] or members
    groups = [(root["name"], root.get("dev-dependencies", {})) for root in roots]
    declared = [name for root in roots for name in root.get("metadata", {}).get("requires-dev", {})]
    shared = document.get("manifest", {}).get("dependency-groups", {})
    check_names("group", python.groups, {*declared, *shared, *(name for _, table in groups for name in table)}, path)
    extras = [extra for root in roots for extra in root.get("metadata", {}).get("provides-extras", ())]
    extras += [extra for root in roots for extra in root.get("optional-dependencies", {})]
    check_names("extra", python.extras, set(extras), path)
    edges: list[_TomlTable] = [
        {"name": root["name"], "source": root["source"], "extra": python.extras} for root in roots
    ]
    edges += [edge for _, table in groups for group in python.groups for edge in table.get(group, [])]
    for requirement in (item for group in python.groups for item in shared.get(group, [])):
        edges.append({**requirement, "extra": requirement.get("extras", ())})
    chosen = [*(("extra", name) for name in python.extras), *(("group", name) for name in python.groups)]
    return edges, {f"{kind}-{len(root['name'])}-{root['name']}-{name}" for root in roots for kind, name in chosen}


def _uv_marker(text: str, choices: set[str]) -> Marker:
    """Parse one of uv's markers.

    uv tests `extra` against a set, which a standard marker cannot do. So each such test is replaced with one that is
    always true or always false.
    """
    return Marker(
        _EXTRA_TEST.sub(lambda test: f"os_name {'!=' if _extra_test_holds(test, choices) else '=='} ''", text)
    )


def _extra_test_holds(test: re.Match[str], choices: set[str]) -> bool:
    operator, name = test.groups()
    return name in choices if operator == "==" else name not in choices


def _uv_need(package: _TomlTable, path: Path) -> list[Need]:
    """Return the requirement for a package of a uv.lock, or nothing for a local folder."""
    source, url = package["source"], None
    if source.keys() & {"editable", "virtual", "directory"}:
        return []
    if "git" in source:
        parts = urlsplit(source["git"])
        subdirectory = parse_qs(parts.query).get("subdirectory", [""])[0]
        url = _url(f"git+{source['git'].partition('#')[0].partition('?')[0]}@{parts.fragment}", subdirectory)
    elif "url" in source or "path" in source:
        url = _url(_location(source.get("url"), source.get("path"), path), source.get("subdirectory"))
    files = [*package.get("wheels", []), *([package["sdist"]] if "sdist" in package else [])]
    version = Version(package["version"]) if "version" in package else None
    return [_settled(package["name"], version, url, [file["hash"] for file in files if "hash" in file])]


def _pylock_package(table: _TomlTable) -> pylock.Package:
    """Parse one package of a pylock.toml.

    `packaging` refuses files that envbuild can use, such as one without `created-by`, or with a bad entry for another
    platform. So it is given only the packages that the guest gets, one at a time.
    """
    try:
        return pylock.Pylock.from_dict({"lock-version": "1.0", "created-by": "", "packages": [table]}).packages[0]
    except pylock.PylockValidationError as error:
        with suppress(*_INVALID):
            return _nonconforming_package(table)
        field = (error.context or "").partition(".")[2]
        place = f"`{field}` of " if field else ""
        raise ValueError(f"{place}the package {table.get('name', 'without a name')}: {error.message}") from None


def _nonconforming_package(table: _TomlTable) -> pylock.Package:
    """Take what envbuild uses from a package that breaks the standard in a way that does no harm.

    Examples are a name that is not normalised, a version without files, and a `.tar.bz2` source distribution. Only the
    hashes of an index's files matter, since the files are looked up on the user's own indexes.
    """
    vcs, archive = None, None
    if found := table.get("vcs"):
        vcs = pylock.PackageVcs(type=found["type"], commit_id=found["commit-id"], **_location_keys(found))
    if "archive" in table:
        archive = pylock.PackageArchive(hashes=table["archive"]["hashes"], **_location_keys(table["archive"]))
    return pylock.Package(
        name=canonicalize_name(table["name"], validate=True),
        version=Version(table["version"]) if "version" in table else None,
        vcs=vcs,
        archive=archive,
        sdist=pylock.PackageSdist(hashes=table["sdist"]["hashes"]) if "sdist" in table else None,
        wheels=[pylock.PackageWheel(hashes=wheel["hashes"]) for wheel in table.get("wheels", [])],
    )


def _location_keys(table: _TomlTable) -> dict[str, Any]:
    return {key: table.get(key) for key in ("url", "path", "subdirectory")}


def _pylock_need(package: pylock.Package, path: Path) -> Need:
    vcs, archive, url = package.vcs, package.archive, None
    if vcs:
        url = _url(f"{vcs.type}+{_location(vcs.url, vcs.path, path)}@{vcs.commit_id}", vcs.subdirectory)
    elif archive:
        url = _url(_location(archive.url, archive.path, path), archive.subdirectory)
    tables = [file.hashes for file in (package.sdist, archive) if file]
    tables += [wheel.hashes for wheel in package.wheels or ()]
    hashes = [f"{algorithm}:{value}" for table in tables for algorithm, value in table.items()]
    return _settled(package.name, package.version, url, hashes)


def _settled(name: str, version: Version | None, url: str | None, hashes: Iterable[str]) -> Need:
    """Return the requirement for a package that another tool has pinned, and whose dependencies it has chosen."""
    if version is None and not url:
        raise ValueError(f"`version` is missing for the package {name}")
    specifier = "" if version is None else f"=={version}"
    strong = tuple(sorted(value.lower() for value in hashes if value.startswith(("sha256:", "sha384:", "sha512:"))))
    return Need(canonicalize_name(name, validate=True), specifier, url=url, hashes=strong, settled=True)


def _location(url: str | None, local: str | None, lock: Path) -> str:
    """Return the address of a source that has either a URL or a `local` path relative to the lock."""
    if url is not None:
        return str(url)
    if local is None:
        raise KeyError("path")
    return (lock.parent / str(local)).resolve().as_uri()


def _url(base: str, subdirectory: str | None) -> str:
    return f"{base}#subdirectory={subdirectory}" if subdirectory else base
