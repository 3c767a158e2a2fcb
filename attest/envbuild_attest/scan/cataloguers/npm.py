"""The cataloguer of npm packages: the folders that Node would resolve a package's name to."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from posixpath import dirname, join
from typing import Any
from urllib.parse import quote

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, is_word, line
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System

_MANIFEST = "/package.json"
_INSTALLED = re.compile(r"/(?:node_modules|(?:share|lib|lib/[^/]+)/nodejs)/(?:@[^/]+/)?[^/@.][^/]*/package\.json\Z")
_NEEDS = ("dependencies", "optionalDependencies", "peerDependencies")


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield each installed package. It claims every file in its folder, except those in its own node_modules."""
    packages: dict[str, Package] = {}
    needs: dict[str, list[str]] = {}
    for path in index.paths:
        if path.endswith(_MANIFEST) and _INSTALLED.search(path):
            manifest = _manifest(index.text(path))
            if is_word(manifest.get("name")) and is_word(manifest.get("version")):
                packages[dirname(path)] = _package(path, manifest)
                needs[dirname(path)] = [
                    n for key in _NEEDS if isinstance(manifest.get(key), dict) for n in manifest[key]
                ]

    files: dict[str, dict[str, str]] = {folder: {} for folder in packages}
    for folder in packages:
        nested = f"{folder}/node_modules/"
        for entry in index.starting(f"{folder}/"):
            if entry.kind != "dir" and not entry.path.startswith(nested):
                files[folder][entry.path] = ""
    for folder, package in packages.items():
        refs = {found.ref for name in needs[folder] if (found := _resolve(index, packages, folder, name))}
        yield FoundPackage(replace(package, depends=tuple(sorted(refs - {package.ref}))), files[folder])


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


CATALOGUER = Cataloguer(catalogue, purl_type="npm", is_repackaged=lambda package: True)
