"""Reading pylock.toml, the standard lock (PEP 751)."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging import pylock
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP, PythonOptions
from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import check_names, check_python
from envbuild_builder.ecosystems.python.readers.locked import (
    INVALID,
    Entry,
    add_folder,
    address,
    load_toml_lock,
    location,
    reading,
    settled,
)
from envbuild_builder.ecosystems.python.wanted import Need, Wanted, marker_environment
from envbuild_core.errors import InputError, check_format

_REMEDY = "its own tool"


def read_pylock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` the packages of a pylock.toml whose markers hold in the guest, except local folders."""
    document = load_toml_lock(path, _REMEDY, wanted)
    check_python(document.get("requires-python"), path, wanted)
    groups = (DEFAULT_GROUP,) if python.groups is None else python.groups
    with reading(path, _REMEDY):
        check_format(str(path), Version(document["lock-version"]).major, 1)
        defaults = document.get("default-groups", [])
        check_names("group", groups, map(canonicalize_name, document.get("dependency-groups", [])), path)
        check_names("extra", python.extras, map(canonicalize_name, document.get("extras", [])), path)
        chosen = {"extras": frozenset(python.extras), "dependency_groups": frozenset((*groups, *defaults))}
        guest: dict[str, str | frozenset[str]] = {**marker_environment(wanted.release), **chosen}

        def holds(marker: str) -> bool:
            return Marker(marker).evaluate(guest, context="lock_file")

        if document.get("environments") and not any(map(holds, document["environments"])):
            raise InputError(f"{path} is not locked for Linux with Python {wanted.release.python}")
        for table in document.get("packages", []):
            if "marker" in table and not holds(table["marker"]):
                continue
            if "directory" in table:
                folder = Path(str(table["directory"].get("path")), table["directory"].get("subdirectory", ""))
                add_folder(table.get("name"), str(folder), path, wanted)
            else:
                need = _pylock_need(_pylock_package(table), path)
                wanted.needs.append(need)
                if table.get("index") and not need.url and not wanted.earlier_rules:
                    wanted.indexes.append(ProjectIndex(str(table["index"]), path, tied=(need.name,)))


def _pylock_package(table: Entry) -> pylock.Package:
    """Parse one package of a pylock.toml.

    `packaging` refuses files that envbuild can use, such as one without `created-by`, or with a bad entry for another
    platform. So it is given only the packages that the guest gets, one at a time.
    """
    try:
        return pylock.Pylock.from_dict({"lock-version": "1.0", "created-by": "", "packages": [table]}).packages[0]
    except pylock.PylockValidationError as error:
        with suppress(*INVALID):
            return _nonconforming_package(table)
        field = (error.context or "").partition(".")[2]
        place = f"`{field}` of " if field else ""
        raise ValueError(f"{place}the package {table.get('name', 'without a name')}: {error.message}") from None


def _nonconforming_package(table: Entry) -> pylock.Package:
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


def _location_keys(table: Entry) -> dict[str, Any]:
    return {key: table.get(key) for key in ("url", "path", "subdirectory")}


def _pylock_need(package: pylock.Package, path: Path) -> Need:
    vcs, archive, url = package.vcs, package.archive, None
    if vcs:
        url = address(f"{vcs.type}+{location(vcs.url, vcs.path, path)}@{vcs.commit_id}", vcs.subdirectory)
    elif archive:
        url = address(location(archive.url, archive.path, path), archive.subdirectory)
    tables = [file.hashes for file in (package.sdist, archive) if file]
    tables += [wheel.hashes for wheel in package.wheels or ()]
    hashes = [f"{algorithm}:{value}" for table in tables for algorithm, value in table.items()]
    return settled(package.name, package.version, url, hashes)
