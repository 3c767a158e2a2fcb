"""The cataloguer of npm packages: the folders that Node would resolve a package's name to.

Where envbuild's build installed a project, it leaves a record. Only then are Yarn's archives read, and the files that
a manager writes given an owner. So an image that was signed before there were such records keeps its SBOM.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from posixpath import dirname, join
from typing import Any
from urllib.parse import quote

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.meta import read_record
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, is_word, line
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System
from envbuild_core import limits
from envbuild_core.guest_layout import CONDA, GLOBAL_NODE_MODULES, HOME, NODE_MODULES, WORKSPACE

_MANIFEST = "/package.json"
_INSTALLED = re.compile(r"/(?:node_modules|(?:share|lib|lib/[^/]+)/nodejs)/(?:@[^/]+/)?[^/@.][^/]*/package\.json\Z")
_NEEDS = ("dependencies", "optionalDependencies", "peerDependencies")

_YARN_CACHE = f"{HOME}/.yarn/berry/cache/"
_IN_ARCHIVE = re.compile(r"node_modules/(?:@[^/]+/)?[^/]+/package\.json")
_MANAGER_PACKAGES = {"pnpm": "pnpm", "yarn-classic": "yarn", "yarn-berry": "@yarnpkg/cli-dist", "bun": "bun"}
_MANAGER_FILE = re.compile(
    r"/node_modules/(\.bin/[^/]+|\.modules\.yaml|\.package-map\.json|\.pnpm/lock\.yaml|\.yarn-state\.yml)\Z"
    r"|/\.pnp\.(c?js|loader\.mjs|data\.json)\Z|/\.yarn/(unplugged/.+/\.ready|berry/cache/\.gitignore)\Z"
    r"|\A/usr/local/bin/(np[mx]|pnp[mx]|pnx?|yarn|yarnpkg|bunx?)\Z"
)
"""The commands and records that the managers write."""


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield each installed package. It claims every file in its folder, except those in its own node_modules."""
    packages: dict[str, Package] = {}
    needs: dict[str, list[str]] = {}
    for path in index.paths:
        if path.endswith(_MANIFEST) and _INSTALLED.search(path):
            manifest = _manifest(index.text(path))
            if is_word(manifest.get("name")) and is_word(manifest.get("version")):
                packages[dirname(path)] = _package(path, manifest)
                needs[dirname(path)] = _needs(manifest)

    files: dict[str, dict[str, str]] = {folder: {} for folder in packages}
    for folder in packages:
        nested = f"{folder}/node_modules/"
        for entry in index.starting(f"{folder}/"):
            if entry.kind != "dir" and not entry.path.startswith(nested):
                files[folder][entry.path] = ""
    for folder, package in packages.items():
        refs = {found.ref for name in needs[folder] if (found := _resolve(index, packages, folder, name))}
        yield FoundPackage(replace(package, depends=tuple(sorted(refs - {package.ref}))), files[folder])
    if read_record(index, "npm"):
        yield from _archived(index)


def _archived(index: TreeIndex) -> Iterator[FoundPackage]:
    """Yield the packages that Plug'n'Play reads from zip files. A dependency is given where only one can be meant."""
    manifests = {
        entry.path: _archived_manifest(index, entry.path)
        for entry in index.starting(_YARN_CACHE)
        if entry.kind == "file" and entry.path.endswith(".zip")
    }
    by_name: dict[str, list[Package]] = {}
    for path, manifest in manifests.items():
        if is_word(manifest.get("name")) and is_word(manifest.get("version")):
            by_name.setdefault(manifest["name"], []).append(_package(path, manifest))
    for package in (package for same in by_name.values() for package in same):
        needed = (by_name.get(name, []) for name in _needs(manifests[package.location]))
        refs = {same[0].ref for same in needed if len(same) == 1}
        yield FoundPackage(replace(package, depends=tuple(sorted(refs - {package.ref}))), {package.location: ""})


def _archived_manifest(index: TreeIndex, path: str) -> dict[str, Any]:
    """Return the package.json in one of Yarn's archives. An archive that cannot be read stays an unowned file."""
    try:
        with index.tree.open(path) as file, zipfile.ZipFile(file) as archive:
            member = next(filter(_IN_ARCHIVE.fullmatch, archive.namelist()), None)
            if member is None or archive.getinfo(member).compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                return {}
            with archive.open(member) as content:
                return _manifest(content.read(limits.MAX_PACKAGE_METADATA_BYTES).decode("utf-8-sig", "replace"))
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError):
        return {}


def generated_files(index: TreeIndex) -> Iterator[tuple[str, str]]:
    """Yield what a project's manager wrote, each with the package.json of the package that accounts for it.

    That is the manager for its links, commands and records. A file that a tarball has in a node_modules of its own,
    outside any package there, goes to the package that it came with.
    """
    if not (record := read_record(index, "npm")):
        return
    package = _MANAGER_PACKAGES.get(str(record.get("manager")), "npm")
    places = (f"{folder}/{package}{_MANIFEST}" for folder in (GLOBAL_NODE_MODULES, f"{CONDA}/lib/node_modules"))
    manager = next((place for place in places if place in index.entries), "")
    for prefix in (f"{WORKSPACE}/", f"{NODE_MODULES}/", f"{GLOBAL_NODE_MODULES}/", "/usr/local/bin/", _YARN_CACHE):
        for entry in index.starting(prefix):
            if entry.kind == "dir":
                continue
            if (entry.kind == "symlink" and "/node_modules/" in entry.path) or _MANAGER_FILE.search(entry.path):
                yield entry.path, manager
            elif entry.path.count("/node_modules/") > 1:
                yield from ((entry.path, manifest) for manifest in _enclosing_manifests(entry.path))


def _enclosing_manifests(path: str) -> Iterator[str]:
    """Yield where the package.json would be of each package that has `path` in its node_modules, the nearest first."""
    while "/node_modules/" in (path := path.rpartition("/node_modules/")[0]):
        yield path + _MANIFEST


def _needs(manifest: Mapping[str, Any]) -> list[str]:
    return [name for key in _NEEDS if isinstance(manifest.get(key), dict) for name in manifest[key]]


def _manifest(text: str) -> dict[str, Any]:
    """Parse a package.json. One that is not a JSON object counts as empty."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _package(path: str, manifest: Mapping[str, Any]) -> Package:
    """Describe a package. Its name comes from its package.json, since its folder may have an alias."""
    name, version, author = manifest["name"], manifest["version"], manifest.get("author")
    declared = manifest.get("license") or manifest.get("licenses")
    licenses = declared if isinstance(declared, list) else [declared]
    return Package(
        "npm",
        name,
        version,
        f"pkg:npm/{quote(name)}@{quote(version, safe='')}",  # PackageURL would lower the case of old names.
        path,
        description=line(manifest.get("description")),
        supplier=line(author.get("name") if isinstance(author, dict) else author),
        licenses=license_names(each.get("type") if isinstance(each, dict) else each for each in licenses),
    )


def _resolve(index: TreeIndex, packages: Mapping[str, Package], folder: str, name: str) -> Package | None:
    """Return the package that Node finds for `name` when it is required from `folder`."""
    while True:
        entry = index.find(join(folder, "node_modules", name), follow=True)
        if entry and entry.path in packages:
            return packages[entry.path]
        if folder == "/":
            return None
        folder = dirname(folder)


CATALOGUER = Cataloguer(catalogue, purl_type="npm", is_repackaged=lambda package: True, generated_files=generated_files)
