"""Parses one untrusted record in the OSV schema into the parts that the database keeps."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from envbuild_attest.advisories.flaws import SEVERITIES
from envbuild_attest.advisories.ranges import EVENT_KINDS, VersionRange, ranges_from_events, ranges_from_list
from envbuild_attest.advisories.storage import package_key
from envbuild_attest.advisories.versions import ECOSYSTEMS
from envbuild_attest.scan.cataloguers.records import is_word, line
from envbuild_core.digests import canonical_json
from envbuild_core.errors import MalformedError

_SCHEMA_MAJOR = "1"
_MALICIOUS_CODE_CWE = "CWE-506"  # "Embedded Malicious Code" in the Common Weakness Enumeration.
# Our severity for each label. `moderate` is GitHub's word, and `none` is CVSS's word for a score of zero.
_SEVERITY_LABELS = {"moderate": "medium", "none": "low"} | {severity: severity for severity in SEVERITIES}
_NO_URGENCY = ("", "not yet assigned")
_VERSION_RANGE_TYPES = ("ECOSYSTEM", "SEMVER")  # OSV's third type, GIT, is a range of commits.


class AffectedRange(NamedTuple):
    """One range of versions of one package that an advisory affects."""

    ecosystem: str
    package: str
    """The name in the form that `storage.package_key` gives."""
    versions: VersionRange
    severity: str | None
    """Set only if the record gives this package a rating of its own."""


@dataclass(frozen=True)
class Advisory:
    """One OSV record, reduced to what the database stores."""

    id: str
    modified: float
    """When the record last changed, in seconds since 1970."""
    hash: bytes
    """The SHA-256 of the whole record as canonical JSON."""
    aliases: tuple[str, ...]
    """Other ids for the same flaw, such as its CVE."""
    announces: tuple[str, ...]
    """If the record is a bulletin, the ids of the flaws that it is about."""
    severity: str
    malicious: bool
    """Whether the package is malware, and not merely flawed."""
    summary: str
    affected: tuple[AffectedRange, ...]
    """Empty if the record is withdrawn."""
    urgencies: Mapping[tuple[str, str], str]
    """Debian's urgency, for each ecosystem and package that it has judged."""
    covers: frozenset[str]
    """The ecosystems whose dump this record shows to have been imported.

    It is empty if the record names unrelated ecosystems, such as PyPI and npm. Such a record is in the dump of each,
    so its presence does not show which dump was imported.
    """
    relevant: bool
    """Whether the record is worth storing: it names an ecosystem that envbuild scans, or it is withdrawn."""


def parse_advisory(data: bytes) -> Advisory:
    """Parse a record's JSON, or raise `MalformedError`. The message calls the record "it", for the caller to name."""
    try:
        record = json.loads(data)
        if not isinstance(record, dict) or not is_word(record.get("id")):
            raise ValueError("it has no id")
        if str(record.get("schema_version", _SCHEMA_MAJOR)).partition(".")[0] != _SCHEMA_MAJOR:
            raise ValueError(f"it has schema version {line(record['schema_version'])}")
        return _advisory(record)
    except (ValueError, RecursionError, OverflowError) as error:
        raise MalformedError(str(error)) from None


def _advisory(record: dict[str, Any]) -> Advisory:
    entries = [
        (_field(_field(entry, "package", dict), "ecosystem", str), entry) for entry in _field(record, "affected", list)
    ]
    scanned = [
        (ecosystem, entry) for ecosystem, entry in entries if _family(ecosystem) in ECOSYSTEMS and is_word(ecosystem)
    ]
    one_family = len({_family(ecosystem) for ecosystem, _ in entries}) == 1
    withdrawn = bool(record.get("withdrawn"))
    extras = _field(record, "database_specific", dict)
    aliases = _aliases(record)
    return Advisory(
        id=record["id"],
        modified=parse_timestamp(_field(record, "modified", str)),
        hash=hashlib.sha256(canonical_json(record)).digest(),
        aliases=aliases,
        announces=_announced_flaws(record) if any(_family(name) == "Debian" for name, _ in scanned) else (),
        severity=_cvss_severity(record) or _SEVERITY_LABELS.get(line(extras.get("severity")).lower(), "unrated"),
        malicious=record["id"].startswith("MAL-") or _MALICIOUS_CODE_CWE in _field(extras, "cwe_ids", list),
        summary=line(record.get("summary")) or line(record.get("details")),
        affected=() if withdrawn else tuple(each for name, entry in scanned for each in _affected(name, entry)),
        urgencies={} if withdrawn else _urgencies(scanned),
        covers=frozenset(ecosystem for ecosystem, _ in scanned) if one_family else frozenset(),
        relevant=withdrawn or bool(scanned),
    )


def _aliases(record: dict[str, Any]) -> tuple[str, ...]:
    """Return the other ids of the flaw that a record describes.

    Debian's record of a CVE names that CVE under `upstream`, so a single upstream id counts as an alias. A record with
    several is a bulletin about several flaws, and is not the same as any one of them.
    """
    upstream = _field(record, "upstream", list)
    names = _field(record, "aliases", list)
    if len(upstream) == 1:
        names = names + upstream
    return tuple(sorted(set(filter(is_word, names)) - {record["id"]}))


def _announced_flaws(record: dict[str, Any]) -> tuple[str, ...]:
    """Return the flaws that one of Debian's bulletins is about, or nothing if the record is not a bulletin.

    `upstream` has every id that a flaw goes by, such as both `CVE-2025-1` and `DEBIAN-CVE-2025-1`. So if there are CVEs
    among them, those are the flaws.
    """
    upstream = _field(record, "upstream", list)
    if len(upstream) < 2:
        return ()
    names = {name.removeprefix("DEBIAN-") or name for name in filter(is_word, upstream)}
    return tuple(sorted({name for name in names if name.startswith("CVE-")} or names))


def _urgencies(entries: list[tuple[str, dict[str, Any]]]) -> dict[tuple[str, str], str]:
    """Return Debian's urgency for each entry that has one. Its tracker puts stars after one that it only guessed."""
    urgencies = {}
    for ecosystem, entry in entries:
        specific = entry.get("ecosystem_specific")
        if _family(ecosystem) == "Debian" and isinstance(specific, dict):
            urgency = line(specific.get("urgency")).rstrip("*")
            if urgency not in _NO_URGENCY:
                urgencies[ecosystem, entry["package"]["name"]] = urgency
    return urgencies


def parse_timestamp(text: str) -> float:
    """Return a date as seconds since 1970.

    Real records have invalid dates, such as `1-01-01T00:00:00Z`. Those records are kept, as older than any other.
    """
    if not text:
        raise ValueError("it has no date")
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return 0
    if time.tzinfo is None:
        time = time.replace(tzinfo=UTC)
    return max(time.timestamp(), 0)


def _family(ecosystem: str) -> str:
    """Return an ecosystem's name without its release, such as `Debian` for `Debian:13`."""
    return ecosystem.partition(":")[0]


def _affected(ecosystem: str, entry: dict[str, Any]) -> list[AffectedRange]:
    """Return the ranges that one entry of a record's `affected` list describes."""
    name = entry["package"].get("name")
    if not is_word(name):
        raise ValueError("one of its packages has no name")
    osv_ranges = [each for each in _field(entry, "ranges", list) if _field(each, "type", str) in _VERSION_RANGE_TYPES]
    listed = [version for version in _field(entry, "versions", list) if is_word(version)]
    ranges: list[VersionRange] = []
    for osv_range in osv_ranges:
        ranges += ranges_from_events(ecosystem, _events(osv_range), has_list=bool(listed))
    singles = list(ranges_from_list(ecosystem, listed, ranges))
    package, severity = package_key(ecosystem, name), _cvss_severity(entry)
    return [AffectedRange(ecosystem, package, versions, severity) for versions in ranges + singles]


def _events(osv_range: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the version of each event in an OSV range."""
    for event in _field(osv_range, "events", list):
        for kind in EVENT_KINDS:
            if version := _field(event, kind, str):
                yield kind, version


def _cvss_severity(holder: dict[str, Any]) -> str | None:
    """Return the worst severity among the CVSS vectors of a record or an entry, or None if it has no valid one."""
    ratings = [
        _rate_vector(_field(each, "type", str), _field(each, "score", str)) for each in _field(holder, "severity", list)
    ]
    return min(filter(None, ratings), key=SEVERITIES.index, default=None)


@lru_cache(maxsize=10_000)
def _rate_vector(kind: str, vector: str) -> str | None:
    """Return the severity of a CVSS vector's base score, or None if the vector is invalid or is not CVSS."""
    from cvss import CVSS2, CVSS3, CVSS4, CVSSError

    calculator = {"CVSS_V2": CVSS2, "CVSS_V3": CVSS3, "CVSS_V4": CVSS4}.get(kind)
    if calculator is None:
        return None
    try:
        return _SEVERITY_LABELS[calculator(vector).severities()[0].lower()]
    except CVSSError:
        return None


def _field(parent: object, key: str, kind: type[Any]) -> Any:
    """Return a field, which must have the type `kind`. An absent or null field gives that type's empty value."""
    if not isinstance(parent, dict):
        raise ValueError(f"the value that should hold `{key}` is not an object")
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"its `{key}` has the wrong type")
    return kind() if value is None else value
