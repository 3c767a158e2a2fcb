"""What the local advisories say about an inventory. This runs at every boot, and uses no network."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, get_args

from envbuild_attest.advisories import storage
from envbuild_attest.advisories.versions import literal_key, version_key
from envbuild_attest.scan.inventory import Inventory, Package
from envbuild_core.home import Home

Severity = Literal["critical", "high", "medium", "low", "unrated"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_MATCHES = """
    SELECT id, aliases, coalesce(ranges.severity, advisories.severity), fixed, malicious, summary
    FROM ranges JOIN advisories ON id = advisory
    WHERE ecosystem = :ecosystem AND package = :package AND low <= :key AND (high IS NULL OR :key < high)
    ORDER BY high IS NULL, high
"""


@dataclass(frozen=True)
class Finding:
    """One flaw in one package, under all the names that it has."""

    id: str
    aliases: tuple[str, ...]
    purl: str
    package: str
    version: str
    severity: Severity
    fixed: str | None
    malicious: bool
    summary: str

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"aliases": list(self.aliases)}


@dataclass(frozen=True)
class Assessment:
    findings: tuple[Finding, ...]
    """The worst first."""
    coverage: Mapping[str, datetime | None]
    """For each ecosystem in the inventory, the time of its newest record, or None if the database lacks it."""
    digest: str | None
    """The database's, or None if there is none."""
    unchecked: tuple[str, ...] = ()
    """The purls that no database can judge: OSV has no ecosystem for them, or their version is invalid in it."""

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "coverage": {name: newest and newest.isoformat() for name, newest in self.coverage.items()},
            "digest": self.digest,
            "unchecked": list(self.unchecked),
        }


def assess(inventory: Inventory, home: Home) -> Assessment:
    judged = {package.purl: package for package in _judged(inventory)}
    ecosystems = {purl: name for purl, package in judged.items() if (name := _ecosystem(package))}
    names = sorted(set(ecosystems.values()))
    unchecked = judged.keys() - ecosystems.keys()
    path = storage.database_path(home)
    if not path.exists():
        return Assessment((), dict.fromkeys(names), None, tuple(sorted(unchecked)))

    findings: list[Finding] = []
    with storage.reading(path) as connection:
        status = storage.read_status(connection)
        for purl, ecosystem in ecosystems.items():
            version = judged[purl].source_version or judged[purl].version
            if (key := version_key(ecosystem, version)) is None:
                unchecked.add(purl)
            findings += _merged(_matches(connection, judged[purl], ecosystem, key or literal_key(version)))
    findings.sort(key=lambda found: (not found.malicious, SEVERITIES.index(found.severity), found.purl, found.id))
    newest = {covered.ecosystem: covered.newest for covered in status.ecosystems}
    return Assessment(tuple(findings), {n: newest.get(n) for n in names}, status.digest, tuple(sorted(unchecked)))


def _judged(inventory: Inventory) -> Iterator[Package]:
    """Debian patches what its packages vendor without changing its version, and tracks that under their own names."""
    for package in inventory.packages:
        if package.ecosystem != "generic" and not (package.parent or "").startswith("pkg:deb/"):
            yield package


def _ecosystem(package: Package) -> str | None:
    vendor, _, release = package.distro.partition("-")
    return f"Debian:{release}" if vendor == "debian" else {"pypi": "PyPI", "npm": "npm"}.get(package.ecosystem)


def _matches(connection: sqlite3.Connection, package: Package, ecosystem: str, key: bytes) -> Iterator[Finding]:
    name = storage.package_key(ecosystem, package.source or package.name)
    rows = connection.execute(_MATCHES, {"ecosystem": ecosystem, "package": name, "key": key})
    for id, aliases, severity, fixed, malicious, summary in rows:
        known_as = tuple(aliases.split())
        yield Finding(
            id, known_as, package.purl, package.name, package.version, severity, fixed, bool(malicious), summary
        )


def _merged(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Records that share a name are one finding, with the worst rating and the last of their fixes."""
    listed = list(findings)
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while (above := leaders.setdefault(name, name)) != name:
            leaders[name] = name = leaders[above]
        return name

    for finding in listed:
        for alias in finding.aliases:
            leaders[leader(alias)] = leader(finding.id)
    groups: dict[str, list[Finding]] = {}
    for finding in listed:
        groups.setdefault(leader(finding.id), []).append(finding)
    for group in groups.values():
        if len(group) == 1:
            yield group[0]
            continue
        worst = min(group, key=lambda finding: (SEVERITIES.index(finding.severity), finding.id))
        yield replace(
            worst,
            aliases=tuple(sorted({name for each in group for name in (each.id, *each.aliases)} - {worst.id})),
            fixed=next((each.fixed for each in reversed(group) if each.fixed), None),
            malicious=any(each.malicious for each in group),
            summary=worst.summary or max(each.summary for each in group),
        )
