"""Reading Pipfile.lock, which lists each category's packages with their markers."""

import hashlib
import json
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP, PythonOptions
from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import check_names, holds_with_extras, read_toml
from envbuild_builder.ecosystems.python.readers.locked import (
    Entry,
    add_folder,
    address,
    check_lock_version,
    location,
    read_lock_text,
    reading,
    repository_address,
    settled,
    stale,
    unmet,
)
from envbuild_builder.ecosystems.python.wanted import Need, Wanted, marker_environment
from envbuild_core.parsing.tables import Table

_REMEDY = "`pipenv lock`"
_CATEGORIES = {"packages": "default", "dev-packages": "develop"}
"""The names that the lock gives to the Pipfile's two standard tables of packages."""
_SETTINGS = ("source", "requires", "scripts", "pipfile", "pipenv", "default", "develop")
"""The tables of a Pipfile that are not categories of packages."""


def read_pipfile_lock(path: Path, python: PythonOptions, wanted: Wanted) -> None:
    """Add to `wanted` what `pipenv sync --dev` would install in the guest, except local folders.

    The spec's groups are the lock's categories, and `dev` stands for `develop`.
    """
    text = read_lock_text(path, _REMEDY, wanted)
    with reading(path, _REMEDY):
        document = json.loads(text)
        meta = document["_meta"]
        check_lock_version(path, "pipfile-spec", meta["pipfile-spec"], "6", "6", _REMEDY)
        _check_fresh(path, document, wanted)
        categories = {str(canonicalize_name(name)): name for name in document if name != "_meta"}
        categories.setdefault(DEFAULT_GROUP, "develop")
        groups = (DEFAULT_GROUP,) if python.groups is None else python.groups
        check_names("group", groups, categories, path)
        check_names("extra", python.extras, (), path)
        locked_for = str(meta.get("requires", {}).get("python_version", wanted.release.python))
        if not f"{wanted.release.python_full}.".startswith(f"{locked_for}."):
            problem = f"was locked for Python {locked_for}, so it may lack what Python {wanted.release.python} needs"
            wanted.warnings.append(f"{path} {problem}")
        sources = {source.get("name", ""): str(source["url"]) for source in meta.get("sources", [])}
        chosen: dict[str, Entry] = {}
        # Where two categories pin one package differently, Pipenv lets `default` win.
        for category in (*(categories[group] for group in groups), "default"):
            for name, package in document.get(category, {}).items():
                with reading(path, _REMEDY, name):
                    if _applies(package, groups, f"{path}: the package {name}", wanted):
                        chosen[canonicalize_name(name)] = package
    for name, package in chosen.items():
        with reading(path, _REMEDY, name):
            if need := _need(name, package, path, wanted):
                wanted.needs.append(need)
                urls = [sources[package["index"]]] if package.get("index") in sources else sources.values()
                wanted.indexes += [ProjectIndex(url, path, tied=(need.name,)) for url in urls]


def pipfile_hashes(pipfile: Table, default_sources: object) -> list[str]:
    """Return the hashes that Pipenv may give a Pipfile: with the packages' names normalised, and as they are written.

    `default_sources` stands in for the sources of a Pipfile that has none, since Pipenv hashes its own default then.
    """
    meta = {"sources": pipfile.values.get("source", default_sources), "requires": pipfile.values.get("requires", {})}
    written = {_CATEGORIES.get(name, name): pipfile.table(name, None).values for name in _category_tables(pipfile)}
    normal = {name: {canonicalize_name(key): table[key] for key in table} for name, table in written.items()}
    texts = (
        json.dumps({"_meta": meta, **each}, sort_keys=True, separators=(",", ":"), default=str)
        for each in (normal, written)
    )
    return [hashlib.sha256(text.encode()).hexdigest() for text in texts]


def _category_tables(pipfile: Table) -> list[str]:
    return [name for name in dict.fromkeys([*_CATEGORIES, *pipfile.values]) if name not in _SETTINGS]


def _check_fresh(path: Path, document: Entry, wanted: Wanted) -> None:
    """Raise `InputError` if the Pipfile has changed since the lock was made. A lock may come without its Pipfile."""
    pipfile, meta = read_toml(path.with_name("Pipfile"), wanted), document["_meta"]
    if not pipfile.values or meta["hash"]["sha256"] in pipfile_hashes(pipfile, meta.get("sources", [])):
        return
    reason = None
    for table in _category_tables(pipfile):
        locked = document.get(_CATEGORIES.get(table, table), {})
        versions = {str(canonicalize_name(name)): [_version(package)] for name, package in locked.items()}
        asked = pipfile.table(table, None).values
        needs = [Need(canonicalize_name(name), _specifier(value)) for name, value in asked.items()]
        reason = reason or unmet(needs, versions)
    raise stale(path, pipfile.file, reason or "its `_meta.hash` is of other dependencies", _REMEDY)


def _specifier(value: object) -> str:
    """Return the range of versions in a Pipfile's entry, or nothing if it has no valid one."""
    try:
        return str(SpecifierSet(str(value.get("version", "") if isinstance(value, dict) else value)))
    except ValueError:
        return ""


def _applies(package: Entry, groups: tuple[str, ...], where: str, wanted: Wanted) -> bool:
    """Return whether a package's markers hold. Each variable may also be a key, as in `"os_name": "== 'nt'"`."""
    markers = [f"{key} {package[key]}" for key in marker_environment(wanted.release) if key in package]
    return all(
        holds_with_extras(each, (), where, wanted, groups) for each in (package.get("markers"), *markers) if each
    )


def _version(package: Entry) -> Version | None:
    """Return the version that an entry pins, or None if it has a range or nothing."""
    text = package.get("version", "*")
    return Version(text.lstrip("=")) if text.startswith("==") and "*" not in text else None


def _need(name: str, package: Entry, path: Path, wanted: Wanted) -> Need | None:
    """Return the pin of one package, or None for a local folder."""
    subdirectory = package.get("subdirectory")
    if system := next((each for each in ("git", "hg", "svn", "bzr") if each in package), None):
        url = repository_address(system, package[system], package.get("ref"), subdirectory)
        return settled(name, _version(package), url, ())
    place = package.get("file") or package.get("path")
    if place and "://" not in place:
        place = place.removeprefix("file:")
        if not place.endswith((".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")):
            add_folder(name, place, path, wanted)
            return None
        place = location(None, place, path)
    if not place and "version" in package and _version(package) is None:
        # Pipenv writes this for a package that it skipped when it locked, and installs the newest that fits.
        wanted.warnings.append(f"{path} does not pin {name}, so envbuild chooses its version")
        specifier = "" if package["version"] == "*" else str(SpecifierSet(package["version"]))
        return Need(canonicalize_name(name, validate=True), specifier, settled=True)
    return settled(name, _version(package), place and address(place, subdirectory), package.get("hashes", ()))
