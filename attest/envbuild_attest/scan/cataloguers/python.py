"""The cataloguer of Python packages: `.dist-info`, `.egg-info` as a folder or a file, and unpacked eggs."""

import base64
import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from posixpath import dirname, join

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, fields, is_word, line, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System

_RECORDS = (".dist-info/METADATA", ".egg-info/PKG-INFO", "/EGG-INFO/PKG-INFO", ".egg-info")
_BODY = re.compile(r"\r?\n\r?\n")
_REQUIRED_NAME = re.compile(r"[\w.-]+")
_FOR_AN_EXTRA = re.compile(r"\bextra\s*==")
_SHA256 = re.compile(r"sha256=([A-Za-z0-9_-]{43})=?")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/]+?)\.[a-z]+-?\d+(?:\.opt-\d)?\.pyc", re.DOTALL)
_IN_SITE_FOLDER = re.compile(r"/(?:dist|site)-packages(?:/[^/]+)?\Z")


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield each installed distribution, with its files and the dependencies that are installed beside it."""
    found: list[tuple[Package, list[str]]] = []
    for path in index.paths:
        if path.endswith(_RECORDS) and index.entries[path].kind != "dir":
            headers = fields(_BODY.split(index.text(path), maxsplit=1)[0])
            if package := _package(path, headers):
                found.append((package, [value for key, value in headers if key == "requires-dist"]))
    installed = {(_site(package), normal_name(package.name)): package.ref for package, _ in found}
    for package, requirements in found:
        names = (_REQUIRED_NAME.match(text) for text in requirements if not _FOR_AN_EXTRA.search(text))
        refs = {installed.get((_site(package), normal_name(name[0])), package.ref) for name in names if name}
        yield FoundPackage(replace(package, depends=tuple(sorted(refs - {package.ref}))), _files(index, package))


def normal_name(name: str) -> str:
    """Return a package's name in the normal form that Python's packaging standards define."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _package(path: str, headers: list[tuple[str, str]]) -> Package | None:
    first = dict(reversed(headers))
    name, version = first.get("name", ""), first.get("version", "")
    if not (is_word(name) and is_word(version)):
        return None
    people = (line(first.get(key)) for key in ("author", "author-email", "maintainer", "maintainer-email"))
    return Package(
        "pypi",
        name,
        version,
        purl("pypi", normal_name(name), version),
        path,
        description=line(first.get("summary")),
        supplier=next((person for person in people if person not in ("", "UNKNOWN")), ""),
        licenses=_licenses(first, [value for key, value in headers if key == "classifier"]),
    )


def _licenses(first: Mapping[str, str], classifiers: list[str]) -> tuple[str, ...]:
    """Return the declared licence, or else the classifiers' licences if it is absent or is a whole licence text."""
    text = first.get("license-expression") or first.get("license", "")
    classified = [
        name
        for classifier in classifiers
        if classifier.startswith("License ::") and (name := classifier.rpartition("::")[2].strip()) != "OSI Approved"
    ]
    declared = license_names([text])
    return license_names(classified) if classified and ("\n" in text or not declared) else declared


def _site(package: Package) -> str:
    """Return the folder that a package is installed in, such as site-packages."""
    folder = dirname(package.location)
    return folder if package.location.endswith(".egg-info") else dirname(folder)


def _files(index: TreeIndex, package: Package) -> dict[str, str]:
    """Return a package's metadata files and the files that its record lists, with the hash of each that has one."""
    if package.location.endswith(".egg-info"):
        return {package.location: ""}
    info, site = dirname(package.location), _site(package)
    own = site if site.endswith(".egg") else info
    files = {entry.path: "" for entry in index.starting(f"{own}/") if entry.kind != "dir"}
    listed = [(join(info, path), "") for path in index.text(f"{info}/installed-files.txt").splitlines()]
    with suppress(csv.Error):  # The files that a damaged RECORD does not account for are reported as unowned.
        for row in csv.reader(index.text(f"{info}/RECORD").splitlines()):
            if row:
                listed.append((join(site, row[0]), _recorded(row[1] if len(row) > 1 else "")))
    for path, recorded in listed:
        if (entry := index.find(path)) and entry.kind != "dir":
            files[entry.path] = recorded
    return files


def _recorded(text: str) -> str:
    """Convert a hash from a RECORD file to `sha256:<hex>`. Any other kind of hash gives an empty string."""
    match = _SHA256.fullmatch(text)
    return f"sha256:{base64.urlsafe_b64decode(match[1] + '=').hex()}" if match else ""


def _is_importable(package: Package) -> bool:
    """Return whether a package lies directly in a site folder. A vendored copy lies deeper."""
    return _IN_SITE_FOLDER.search(dirname(package.location)) is not None


def _bytecode_files(index: TreeIndex) -> Iterator[tuple[str, str]]:
    """Yield each bytecode file, with the source file that it was compiled from."""
    for path in index.paths:
        if path.endswith(".pyc") and (match := _BYTECODE.fullmatch(path)):
            yield path, f"{match[1]}/{match[2]}.py"


CATALOGUER = Cataloguer(catalogue, purl_type="pypi", is_repackaged=_is_importable, generated_files=_bytecode_files)
