"""The cataloguer of conda packages: the records in each environment's `conda-meta` folder.

Packages are listed in any environment, but they own their files only in the one that envbuild's build installed. Any
other environment may be in an image that was signed before conda packages were catalogued. Its SBOM lists those files
as unowned or as Python and npm packages, and those claims must stay true.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from posixpath import dirname, join
from typing import Any

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.meta import as_list, read_record
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, is_word, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System
from envbuild_core import limits

_NAME = re.compile(r"\w[\w.+-]{0,255}", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield each installed package, with the dependencies that are installed in the same environment."""
    built_prefix = read_record(index, "conda").get("prefix")
    found: list[tuple[FoundPackage, list[object]]] = []
    for path in index.paths:
        if path.endswith(".json") and dirname(path).endswith("/conda-meta"):
            record = _record(index, path)
            if package := _package(path, record):
                files = _files(index, package, record) if _prefix(package) == built_prefix else {}
                found.append((FoundPackage(package, files), as_list(record.get("depends"))))
    installed = {(_prefix(each.package), each.package.name): each.package.ref for each, _ in found}
    for each, specs in found:
        package = each.package
        names = (_NAME.match(spec) for spec in specs if isinstance(spec, str))
        refs = {installed.get((_prefix(package), name[0]), package.ref) for name in names if name}
        yield replace(each, package=replace(package, depends=tuple(sorted(refs - {package.ref}))))


def _record(index: TreeIndex, path: str) -> dict[str, Any]:
    """Parse a package's record. A file that is no JSON object, or is over the size limit, counts as empty."""
    entry = index.entries[path]
    if entry.kind != "file" or entry.size > limits.MAX_PACKAGE_RECORD_BYTES:
        return {}
    try:
        value = json.loads(index.text(path))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _package(path: str, record: Mapping[str, Any]) -> Package | None:
    name, version = _plain(record.get("name")), record.get("version", "")
    if not (name and is_word(version)):
        return None
    # Other installers record the channel as an address, which may hold a token. Only a plain name is repeated.
    qualifiers = {key: _plain(record.get(key)) for key in ("build", "channel", "subdir")}
    url = purl("conda", name, version, None, **qualifiers)
    licenses = license_names([record.get("license")])
    return Package("conda", name, version, url, path, supplier=qualifiers["channel"], licenses=licenses)


def _plain(value: object) -> str:
    """Return `value` if it is a plain name, and else an empty string."""
    return value if isinstance(value, str) and _NAME.fullmatch(value) else ""


def _prefix(package: Package) -> str:
    """Return the folder of the environment that a package is installed in."""
    return dirname(dirname(package.location))


def _files(index: TreeIndex, package: Package, record: Mapping[str, Any]) -> dict[str, str]:
    """Return a package's record and the files that it lists in its environment, each with its hash if it has one."""
    prefix, details = _prefix(package), record.get("paths_data")
    listed = {path: "" for path in as_list(record.get("files")) if isinstance(path, str)}
    for item in as_list(details.get("paths") if isinstance(details, dict) else None):
        if isinstance(item, dict) and isinstance(item.get("_path"), str) and item.get("path_type") != "softlink":
            digest = str(item.get("sha256_in_prefix") or item.get("sha256"))
            listed[item["_path"]] = f"sha256:{digest}" if _SHA256.fullmatch(digest) else ""
    files = {package.location: ""}
    for path, recorded in listed.items():
        entry = index.find(join(prefix, path))
        if entry and entry.kind != "dir" and entry.path.startswith(f"{prefix}/"):
            files[entry.path] = recorded
    return files


CATALOGUER = Cataloguer(catalogue, purl_type="conda", system_level=True)
