"""Turns the affected versions in an OSV record into half-open intervals of version keys (see `versions.py`).

OSV gives affected versions in two ways, and a record may use both. One is a plain list. The other is a range, which is
a list of events in any order: `introduced` opens an interval, `fixed` closes it just before a version, and
`last_affected` closes it just after one.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from envbuild_attest.advisories.versions import literal_key, version_key
from envbuild_attest.scan.cataloguers.records import line

EVENT_KINDS = ("fixed", "introduced", "last_affected")
"""The kinds of event, in the order in which they apply when they name the same version."""

_LOWEST_KEY = b""

# The records of one package repeat the same versions, and parsing those is a large part of an import.
_cached_key = lru_cache(maxsize=50_000)(version_key)


class VersionRange(NamedTuple):
    """The versions whose keys are at least `low` and less than `high`."""

    low: bytes
    high: bytes | None
    """None if every later version is affected."""
    fixed: str | None = None
    """The version that fixes the flaw, if the record names one."""


def ranges_from_events(ecosystem: str, events: Iterable[tuple[str, str]], *, has_list: bool) -> Iterator[VersionRange]:
    """Yield the intervals that one OSV range describes. Each event is a kind and a version.

    An invalid version has no place in the order. If the record also lists its versions (`has_list`), the range is
    dropped and that list decides. Otherwise that end of the interval is left open, so that nothing is missed.
    """
    keyed = []
    for kind, version in events:
        key = _LOWEST_KEY if (kind, version) == ("introduced", "0") else _cached_key(ecosystem, version)
        if key is None:
            if has_list:
                return
            if kind != "introduced":
                continue
            key = _LOWEST_KEY
        keyed.append((key, EVENT_KINDS.index(kind), kind, line(version)))

    low = None  # The start of the interval that is open.
    unmatched_fix = None
    for key, _, kind, version in sorted(keyed):
        if kind == "introduced":
            # A flaw that is introduced and fixed in the same version affects nothing. That fix sorts first.
            if low is None and key != unmatched_fix:
                low = key
        elif low is None:
            unmatched_fix = key if kind == "fixed" else None
        else:
            yield VersionRange(low, key, version) if kind == "fixed" else VersionRange(low, _successor(key))
            low = None
    if low is not None:
        yield VersionRange(low, None)


def ranges_from_list(ecosystem: str, versions: Iterable[str], known: Sequence[VersionRange]) -> Iterator[VersionRange]:
    """Yield an interval of one version for each listed version that the `known` intervals do not already hold.

    Each takes the nearest later fix among the `known` intervals as its own.
    """
    for key in sorted({_cached_key(ecosystem, version) or literal_key(version) for version in versions}):
        if any(low <= key and (high is None or key < high) for low, high, _ in known):
            continue
        later_fixes = [(high, fixed) for _, high, fixed in known if fixed and high and key < high]
        yield VersionRange(key, _successor(key), min(later_fixes)[1] if later_fixes else None)


def _successor(key: bytes) -> bytes:
    """Return the smallest byte string that sorts after `key`."""
    return key + b"\0"
