"""The cataloguer of Debian packages, which reads dpkg's database."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from envbuild_attest.scan.cataloguers.licenses import license_names
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, is_word, line, purl, stanzas
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System

_DPKG = "/var/lib/dpkg"
_ABSENT = ("not-installed", "config-files")
_SOURCE = re.compile(r"([!-~]+)(?: \(([!-~]+)\))?")
_RELATION = re.compile(r"\s*([^\s:(]*)")
_MD5SUM = re.compile(r"^([0-9a-f]{32})  (.+)$", re.MULTILINE)
_CONFFILE = re.compile(r"^ ?(/.+) ([0-9a-f]{32})\b", re.MULTILINE)
_LICENSE_FIELD = re.compile(r"\nLicense:[ \t]*(\S.*)")
_LICENSE_JOINT = re.compile(r",? (?:or|and|and/or) |, ")
_COMMON_LICENSE = re.compile(r"/usr/share/common-licenses/([\w.-]*\w)")


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield each installed package, with its files and the installed packages that satisfy its dependencies."""
    installed = [
        stanza
        for stanza in stanzas(index.text(f"{_DPKG}/status"))
        if is_word(stanza.get("package")) and is_word(stanza.get("version"))
        if not stanza.get("status", "").endswith(_ABSENT)
    ]
    packages = [_package(index, system, stanza) for stanza in installed]
    providers = {
        name: package.ref
        for stanza, package in zip(installed, packages, strict=True)
        for name in _names(stanza.get("provides", ""), ",")
    } | {package.name: package.ref for package in packages}
    diverted = index.text(f"{_DPKG}/diversions").split("\n")
    diversions = {path: (to, by) for path, to, by in zip(diverted[::3], diverted[1::3], diverted[2::3], strict=False)}

    for stanza, package in zip(installed, packages, strict=True):
        needs = f"{stanza.get('pre-depends', '')},{stanza.get('depends', '')}".split(",")
        chosen = (next((providers[n] for n in _names(need, "|") if n in providers), package.ref) for need in needs)
        depends = tuple(sorted(set(chosen) - {package.ref}))
        yield FoundPackage(replace(package, depends=depends), _files(index, stanza, diversions))


def debian_package(
    system: System | None, name: str, version: str, *, source: str, source_version: str, arch: str, location: str
) -> Package:
    """Return a Debian package. Its purl has the `distro` and `upstream` that other scanners match advisories by."""
    if source_version != version:
        upstream = f"{source}@{source_version}"
    elif source != name:
        upstream = source
    else:
        upstream = ""
    vendor = system.id if system else "debian"
    distro = f"{vendor}-{system.version}" if system and system.version else ""
    url = purl("deb", name, version, vendor, arch=arch, distro=distro, upstream=upstream)
    return Package("deb", name, version, url, location, source, source_version, distro)


def _package(index: TreeIndex, system: System | None, stanza: Mapping[str, str]) -> Package:
    name, version = stanza["package"], stanza["version"]
    source = _SOURCE.match(stanza.get("source", ""))
    package = debian_package(
        system,
        name,
        version,
        source=source[1] if source else name,
        source_version=source[2] if source and source[2] else version,
        arch=line(stanza.get("architecture")),
        location=f"{_DPKG}/status",
    )
    notice = index.text(f"/usr/share/doc/{name}/copyright")
    declared = [part for names in _LICENSE_FIELD.findall(notice) for part in _LICENSE_JOINT.split(names)]
    return replace(
        package,
        description=line(stanza.get("description")),
        supplier=line(stanza.get("maintainer")),
        licenses=license_names(set(declared or _COMMON_LICENSE.findall(notice))),
    )


def _names(relations: str, separator: str) -> list[str]:
    """Return the package names in a field such as `Depends`, without their versions and architectures."""
    return [match[1] for part in relations.split(separator) if (match := _RELATION.match(part)) and match[1]]


def _files(index: TreeIndex, stanza: Mapping[str, str], diversions: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Return a package's files and dpkg's records of it, with the MD5 of each that has one. Diversions are followed."""
    name = stanza["package"]
    stem = f"{_DPKG}/info/{name}:{stanza.get('architecture')}"
    if not index.find(f"{stem}.list"):
        stem = f"{_DPKG}/info/{name}"
    recorded = {f"/{path}": f"md5:{md5}" for md5, path in _MD5SUM.findall(index.text(f"{stem}.md5sums"))}
    recorded |= {path: f"md5:{md5}" for path, md5 in _CONFFILE.findall(stanza.get("conffiles", ""))}
    files = {}
    for path in index.text(f"{stem}.list").split("\n"):
        to, by = diversions.get(path, (path, name))
        entry = index.find(path if by == name else to)
        if entry and entry.kind != "dir":
            files[entry.path] = recorded.get(path, "")
    for record in index.starting(f"{stem}."):
        if record.kind == "file" and record.path.rpartition(".")[0] == stem:
            files[record.path] = ""
    return files


CATALOGUER = Cataloguer(catalogue, purl_type="deb", system_level=True)
