"""Finds the advisories in the local database that affect an inventory's packages.

This runs at every boot and uses no network. It only reports: the policy decides which findings refuse an image.
"""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from envbuild_attest.advisories import storage
from envbuild_attest.advisories.flaws import SEVERITIES, Flaw, Record, Severity, merge
from envbuild_attest.advisories.subjects import Subject, subjects_of
from envbuild_attest.advisories.versions import literal_key, version_key
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.home import Home

# The advisories with a range that holds a version's key. The two halves each read one stretch of an index, so the flaws
# that were fixed before this version cost nothing, however many there are. `merge` relies on later fixes coming later.
_MATCHES = """
    WITH open AS (
        SELECT * FROM ranges WHERE ecosystem = :ecosystem AND package = :package AND high > :key
        UNION ALL
        SELECT * FROM ranges WHERE ecosystem = :ecosystem AND package = :package AND high IS NULL
    )
    SELECT id, aliases, coalesce(open.severity, advisories.severity), fixed, malicious, summary, urgency, announces
    FROM open CROSS JOIN advisories ON id = open.advisory
    LEFT JOIN details ON details.advisory = id AND details.hash = advisories.hash
    LEFT JOIN urgencies ON urgencies.advisory = details.advisory
        AND urgencies.ecosystem = :ecosystem AND urgencies.package = :package
    WHERE low <= :key
    ORDER BY high IS NULL, high
"""


@dataclass(frozen=True)
class Finding:
    """One vulnerability in one package. Advisories that describe the same flaw make a single finding."""

    id: str
    aliases: tuple[str, ...]
    """The other ids of the same flaw, such as its CVE, and the bulletins that announce its fix."""
    purl: str
    package: str
    version: str
    severity: Severity
    fixed: str | None
    """The version that fixes it, if one is known."""
    malicious: bool
    """Whether the package is malware, and not merely flawed."""
    summary: str
    urgency: str | None = None
    """Debian's own judgement of the flaw, such as `unimportant`, if it has made one."""
    kernel: bool = False
    """Whether the package is built from the kernel's source, as the guest's kernel and its headers are."""
    embedded_in: str | None = None
    """For a package that a file carries inside it, the installed package that ships that file, or else its path."""

    def to_json(self) -> dict[str, Any]:
        """Return the finding as it appears in JSON output."""
        return vars(self) | {"aliases": list(self.aliases)}


class Match(NamedTuple):
    """A finding, with the records and the copies behind it, which the policy needs in order to judge it."""

    finding: Finding
    flaw: Flaw
    subject: Subject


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
    matches: tuple[Match, ...] = field(default=(), repr=False, compare=False)
    """The findings again, in the same order."""
    subjects: tuple[Subject, ...] = field(default=(), repr=False, compare=False)
    """Every package that was considered."""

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
    subjects = tuple(subjects_of(inventory))
    names = sorted({subject.ecosystem for subject in subjects if subject.ecosystem})
    unchecked = {subject.package.purl for subject in subjects if not subject.ecosystem}
    path = storage.database_path(home)
    if not path.exists():
        return Assessment((), dict.fromkeys(names), None, tuple(sorted(unchecked)), subjects=subjects)

    matches: list[Match] = []
    with storage.reading(path) as connection:
        status = storage.read_status(connection)
        for (ecosystem, name, version), alike in _by_lookup(subjects).items():
            key = version_key(ecosystem, version)
            if key is None:
                unchecked.update(subject.package.purl for subject in alike)
            if flaws := merge(_records(connection, ecosystem, name, key or literal_key(version))):
                matches += (match for subject in alike for match in _matches(subject, flaws))
    matches.sort(key=lambda match: _worst_first(match.finding))
    newest = {covered.ecosystem: covered.newest for covered in status.ecosystems}
    return Assessment(
        findings=tuple(match.finding for match in matches),
        coverage={name: newest.get(name) for name in names},
        digest=status.digest,
        unchecked=tuple(sorted(unchecked)),
        matches=tuple(matches),
        subjects=subjects,
    )


def latest_fix(matches: Iterable[Match]) -> str | None:
    """Return the newest of the versions that fix the findings in one package, or None if none of them has a fix."""
    fixes = {(match.subject.ecosystem, match.flaw.fixed) for match in matches}
    keyed = [(version_key(ecosystem, fixed) or b"", fixed) for ecosystem, fixed in fixes if ecosystem and fixed]
    return max(keyed)[1] if keyed else None


def _by_lookup(subjects: Iterable[Subject]) -> dict[tuple[str, str, str], list[Subject]]:
    """Group the subjects that have the same advisories, as all the packages built from one Debian source do."""
    groups: dict[tuple[str, str, str], list[Subject]] = {}
    for subject in subjects:
        if subject.ecosystem:
            name = storage.package_key(subject.ecosystem, subject.name)
            groups.setdefault((subject.ecosystem, name, subject.version), []).append(subject)
    return groups


def _records(connection: sqlite3.Connection, ecosystem: str, name: str, key: bytes) -> list[Record]:
    """Return a record for each stored range of the package that holds the version whose key is `key`."""
    rows = connection.execute(_MATCHES, {"ecosystem": ecosystem, "package": name, "key": key})
    return [
        Record(id, _words(aliases), severity, fixed, bool(malicious), summary, urgency, _words(announces))
        for id, aliases, severity, fixed, malicious, summary, urgency, announces in rows
    ]


def _words(text: str | None) -> tuple[str, ...]:
    return tuple(text.split()) if text else ()


def _matches(subject: Subject, flaws: Sequence[Flaw]) -> Iterable[Match]:
    package, is_kernel, holder = subject.package, subject.is_kernel, subject.holder
    for flaw in flaws:
        finding = Finding(
            id=flaw.id,
            aliases=flaw.aliases,
            purl=package.purl,
            package=package.name,
            version=package.version,
            severity=flaw.severity,
            fixed=flaw.fixed,
            malicious=flaw.malicious,
            summary=flaw.summary,
            urgency=flaw.urgency,
            kernel=is_kernel,
            embedded_in=holder,
        )
        yield Match(finding, flaw, subject)


def _worst_first(finding: Finding) -> tuple[bool, int, str, str]:
    return not finding.malicious, SEVERITIES.index(finding.severity), finding.purl, finding.id
