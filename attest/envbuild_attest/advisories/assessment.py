"""Finds the advisories in the local database that affect an inventory's packages.

This runs at every boot and uses no network. It only reports: the policy decides which findings refuse an image.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, get_args

from envbuild_attest.advisories import storage
from envbuild_attest.advisories.versions import literal_key, version_key
from envbuild_attest.scan.inventory import Inventory, Package
from envbuild_core.home import Home

Severity = Literal["critical", "high", "medium", "low", "unrated"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The severities, from the worst down."""

# The advisories with a range that holds a version's key. `_merge_aliases` relies on later fixes coming later.
_MATCHES = """
    SELECT id, aliases, coalesce(ranges.severity, advisories.severity), fixed, malicious, summary
    FROM ranges JOIN advisories ON id = advisory
    WHERE ecosystem = :ecosystem AND package = :package AND low <= :key AND (high IS NULL OR :key < high)
    ORDER BY high IS NULL, high
"""


@dataclass(frozen=True)
class Finding:
    """One vulnerability in one installed package. Advisories that describe the same flaw make a single finding."""

    id: str
    aliases: tuple[str, ...]
    """The other ids of the same flaw, such as its CVE."""
    purl: str
    package: str
    version: str
    severity: Severity
    fixed: str | None
    """The version that fixes it, if one is known."""
    malicious: bool
    """Whether the package is malware, and not merely flawed."""
    summary: str

    def to_json(self) -> dict[str, Any]:
        """Return the finding as it appears in JSON output."""
        return vars(self) | {"aliases": list(self.aliases)}


@dataclass(frozen=True)
class Assessment:
    """What the advisory database says about an inventory, and what it could not check."""

    findings: tuple[Finding, ...]
    """Malicious packages come first, and then the rest from the worst severity down."""
    coverage: Mapping[str, datetime | None]
    """For each ecosystem in the inventory, the date of its newest record, or None if the database has no records."""
    digest: str | None
    """The digest of the database's records, or None if there is no database."""
    unchecked: tuple[str, ...] = ()
    """The purls that cannot be checked, because OSV has no ecosystem for them or their version is invalid."""

    def to_json(self) -> dict[str, Any]:
        """Return the assessment as it appears in JSON output."""
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "coverage": {name: newest.isoformat() if newest else None for name, newest in self.coverage.items()},
            "digest": self.digest,
            "unchecked": list(self.unchecked),
        }


def assess(inventory: Inventory, home: Home) -> Assessment:
    """Match an inventory's packages against the database. Without a database, every ecosystem is reported uncovered."""
    packages = {package.purl: package for package in _packages_to_check(inventory)}
    ecosystems = {purl: name for purl, package in packages.items() if (name := _osv_ecosystem(package))}
    names = sorted(set(ecosystems.values()))
    unchecked = packages.keys() - ecosystems.keys()
    path = storage.database_path(home)
    if not path.exists():
        return Assessment((), dict.fromkeys(names), None, tuple(sorted(unchecked)))

    findings: list[Finding] = []
    with storage.reading(path) as connection:
        status = storage.read_status(connection)
        for purl, ecosystem in ecosystems.items():
            package = packages[purl]
            version = package.source_version or package.version
            key = version_key(ecosystem, version)
            if key is None:
                unchecked.add(purl)
                key = literal_key(version)
            findings += _merge_aliases(list(_matches(connection, package, ecosystem, key)))
    findings.sort(key=lambda found: (not found.malicious, SEVERITIES.index(found.severity), found.purl, found.id))
    newest = {covered.ecosystem: covered.newest for covered in status.ecosystems}
    coverage = {name: newest.get(name) for name in names}
    return Assessment(tuple(findings), coverage, status.digest, tuple(sorted(unchecked)))


def _packages_to_check(inventory: Inventory) -> Iterator[Package]:
    """Yield every package but the generic ones, such as the guest agent, and those vendored in a Debian package.

    Debian patches a vendored copy without changing the copy's version, and files the advisory under its own package.
    """
    for package in inventory.packages:
        if package.ecosystem != "generic" and not (package.parent or "").startswith("pkg:deb/"):
            yield package


def _osv_ecosystem(package: Package) -> str | None:
    """Return OSV's name for a package's ecosystem, or None if its advisories cannot be matched."""
    vendor, _, release = package.distro.partition("-")
    if vendor == "debian":
        return f"Debian:{release}"
    return {"pypi": "PyPI", "npm": "npm"}.get(package.ecosystem)


def _matches(connection: sqlite3.Connection, package: Package, ecosystem: str, key: bytes) -> Iterator[Finding]:
    """Yield a finding for each stored range of the package that holds the version whose key is `key`."""
    name = storage.package_key(ecosystem, package.source or package.name)
    rows = connection.execute(_MATCHES, {"ecosystem": ecosystem, "package": name, "key": key})
    for id, aliases, severity, fixed, malicious, summary in rows:
        known_as = tuple(aliases.split())
        yield Finding(
            id, known_as, package.purl, package.name, package.version, severity, fixed, bool(malicious), summary
        )


def _merge_aliases(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Merge the findings that describe the same flaw into one, with the worst of their ratings and the latest fix."""
    for group in _group_by_flaw(findings):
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


def _group_by_flaw(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group the findings that are connected through shared ids and aliases, using union-find with path halving."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            grandparent = parents[parent]
            parents[name] = grandparent
            name = grandparent
        return name

    for finding in findings:
        for alias in finding.aliases:
            parents[root(alias)] = root(finding.id)
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(root(finding.id), []).append(finding)
    return list(groups.values())
