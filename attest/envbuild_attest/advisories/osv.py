"""Reads one untrusted OSV record into what the database keeps of it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from envbuild_attest.advisories.database import SEVERITIES
from envbuild_attest.advisories.storage import package_key
from envbuild_attest.advisories.versions import ECOSYSTEMS, literal_key, version_key
from envbuild_attest.scan.cataloguers.records import is_word, line
from envbuild_core.digests import canonical_json
from envbuild_core.errors import MalformedError

_SCHEMA_MAJOR = "1"
_MALICIOUS_CODE = "CWE-506"
_LABELS = {"moderate": "medium", "none": "low"} | {severity: severity for severity in SEVERITIES}
_EVENT_ORDER = {"fixed": 0, "introduced": 1, "last_affected": 2}


class Span(NamedTuple):
    """Versions from the key `low` up to but not including `high`."""

    low: bytes
    high: bytes | None
    fixed: str | None = None


class Affected(NamedTuple):
    ecosystem: str
    package: str
    span: Span
    severity: str | None


@dataclass(frozen=True)
class Advisory:
    id: str
    modified: float
    hash: bytes
    aliases: tuple[str, ...]
    severity: str
    malicious: bool
    summary: str
    affected: tuple[Affected, ...]
    covers: frozenset[str]
    """Empty if it spans ecosystems: such a record comes with either one's dump, and says nothing of the other's."""
    relevant: bool
    """Whether it is withdrawn, or names an ecosystem that envbuild scans."""


def parse_advisory(data: bytes) -> Advisory:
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
        (_get(_get(entry, "package", dict), "ecosystem", str), entry) for entry in _get(record, "affected", list)
    ]
    known = [
        (ecosystem, entry) for ecosystem, entry in entries if _family(ecosystem) in ECOSYSTEMS and is_word(ecosystem)
    ]
    one_family = len({_family(ecosystem) for ecosystem, _ in entries}) == 1
    withdrawn = bool(record.get("withdrawn"))
    specific = _get(record, "database_specific", dict)
    # Debian's record of one CVE names it as its upstream. One with several is a bulletin, and not the same as any.
    upstream = _get(record, "upstream", list)
    names = _get(record, "aliases", list) + (upstream if len(upstream) == 1 else [])
    return Advisory(
        id=record["id"],
        modified=_seconds(_get(record, "modified", str)),
        hash=hashlib.sha256(canonical_json(record)).digest(),
        aliases=tuple(sorted(set(filter(is_word, names)) - {record["id"]})),
        severity=_severity(record) or _LABELS.get(line(specific.get("severity")).lower(), "unrated"),
        malicious=record["id"].startswith("MAL-") or _MALICIOUS_CODE in _get(specific, "cwe_ids", list),
        summary=line(record.get("summary")) or line(record.get("details")),
        affected=() if withdrawn else tuple(each for ecosystem, entry in known for each in _affected(ecosystem, entry)),
        covers=frozenset(ecosystem for ecosystem, _ in known if one_family),
        relevant=withdrawn or bool(known),
    )


def _seconds(text: str) -> float:
    """Real records have dates such as `1-01-01T00:00:00Z`. They still count, as older than any other."""
    if not text:
        raise ValueError("it has no date")
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return 0
    return max((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp(), 0)


def _family(ecosystem: str) -> str:
    return ecosystem.partition(":")[0]


def _affected(ecosystem: str, entry: dict[str, Any]) -> Iterator[Affected]:
    if not is_word(name := entry["package"].get("name")):
        raise ValueError("a package in it has no name")
    ranges = [each for each in _get(entry, "ranges", list) if _get(each, "type", str) in ("ECOSYSTEM", "SEMVER")]
    listed = [version for version in _get(entry, "versions", list) if is_word(version)]
    spans = [span for each in ranges for span in _spans(ecosystem, _get(each, "events", list), bool(listed))]
    alone = []
    for key in sorted({_key(ecosystem, version) or literal_key(version) for version in listed}):
        if not any(low <= key and (high is None or key < high) for low, high, _ in spans):
            fixes = sorted((high, fixed) for _, high, fixed in spans if fixed and high and key < high)
            alone.append(Span(key, key + b"\0", fixes[0][1] if fixes else None))
    severity = _severity(entry)
    return (Affected(ecosystem, package_key(ecosystem, name), span, severity) for span in spans + alone)


def _spans(ecosystem: str, events: list[Any], listed: bool) -> Iterator[Span]:
    """Where a bound is no valid version, the record's list of versions decides. With no list, that end is open."""
    ordered = []
    for event in events:
        for kind, order in _EVENT_ORDER.items():
            if version := _get(event, kind, str):
                key = b"" if (kind, version) == ("introduced", "0") else _key(ecosystem, version)
                if key is None and listed:
                    return
                if key is not None or kind == "introduced":
                    ordered.append((key or b"", order, kind, line(version)))
    low, empty = None, None
    for key, _, kind, version in sorted(ordered):
        if kind == "introduced":
            low = key if low is None and key != empty else low
        elif low is None:
            empty = key if kind == "fixed" else None  # introduced and fixed in one version
        else:
            yield Span(low, key, version) if kind == "fixed" else Span(low, key + b"\0")
            low = None
    if low is not None:
        yield Span(low, None)


_key = lru_cache(maxsize=50_000)(version_key)


def _severity(holder: dict[str, Any]) -> str | None:
    """The worst of the CVSS ratings."""
    rated = [_rating(_get(each, "type", str), _get(each, "score", str)) for each in _get(holder, "severity", list)]
    return min(filter(None, rated), key=SEVERITIES.index, default=None)


@lru_cache(maxsize=10_000)
def _rating(kind: str, vector: str) -> str | None:
    from cvss import CVSS2, CVSS3, CVSS4, CVSSError

    calculator = {"CVSS_V2": CVSS2, "CVSS_V3": CVSS3, "CVSS_V4": CVSS4}.get(kind)
    try:
        return _LABELS[calculator(vector).severities()[0].lower()] if calculator else None
    except CVSSError:
        return None


def _get(parent: object, key: str, kind: type[Any]) -> Any:
    """A field of the given type, which is empty when absent."""
    if not isinstance(parent, dict):
        raise ValueError(f"what should hold `{key}` is not an object")
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"its `{key}` has the wrong type")
    return kind() if value is None else value
