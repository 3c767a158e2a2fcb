"""Merges the advisories that affect one package, so that each flaw is reported once.

Records describe the same flaw if they share an id or an alias. A bulletin, such as a Debian Security Advisory (DSA),
announces one update that fixes several flaws. It joins each of those flaws, and does not join them to one another.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

Severity = Literal["critical", "high", "medium", "low", "unrated"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The severities, from the worst down."""

UNIMPORTANT = "unimportant"
"""The urgency that Debian gives to a flaw that has no security impact in the package as Debian builds it."""


class Record(NamedTuple):
    """What one advisory says about one version of a package."""

    id: str
    aliases: tuple[str, ...]
    severity: Severity
    fixed: str | None
    malicious: bool
    summary: str
    urgency: str | None
    announces: tuple[str, ...]
    """For a bulletin, the ids of the flaws that it is about. It is empty for any other record."""


class Flaw(NamedTuple):
    """One flaw in one version of a package, with the worst rating and the latest fix that its records give."""

    id: str
    aliases: tuple[str, ...]
    """Every other id under which it is known, those of its bulletins included."""
    severity: Severity
    fixed: str | None
    malicious: bool
    summary: str
    urgency: str | None
    records: tuple[Record, ...]

    @property
    def bulletins(self) -> set[str]:
        """The ids of its bulletins, each of which may be about other flaws too."""
        return {name for record in self.records if record.announces for name in (record.id, *record.aliases)}


def merge(records: Sequence[Record]) -> list[Flaw]:
    """Return the flaws that the records describe. Records with a later fix must come later."""
    names = _DisjointSets()
    for record in records:
        if not record.announces:
            for alias in record.aliases:
                names.join(alias, record.id)
    groups: dict[str, list[Record]] = {}
    for record in records:
        if not record.announces:
            groups.setdefault(names.root(record.id), []).append(record)
        for flaw in record.announces:
            groups.setdefault(names.root(flaw), []).append(record._replace(announces=(flaw,)))
    return [_flaw(group) for group in groups.values()]


def _flaw(group: list[Record]) -> Flaw:
    first = group[0]
    if len(group) == 1 and not first.announces:
        return Flaw(*first[:7], records=(first,))
    own = sorted((each for each in group if not each.announces), key=_worst_first)
    leader = own[0] if own else first
    name = leader.id if own else first.announces[0]
    urgencies = [each.urgency for each in group if each.urgency]
    return Flaw(
        id=name,
        aliases=tuple(sorted({text for each in group for text in (each.id, *each.aliases, *each.announces)} - {name})),
        severity=min(group, key=_worst_first).severity,
        fixed=next((each.fixed for each in reversed(group) if each.fixed), None),
        malicious=any(each.malicious for each in group),
        summary=leader.summary or max(each.summary for each in group),
        # If the records disagree, the flaw does not count as unimportant.
        urgency=min(urgencies, key=lambda urgency: urgency == UNIMPORTANT, default=None),
        records=tuple(group),
    )


def _worst_first(record: Record) -> tuple[int, str]:
    return SEVERITIES.index(record.severity), record.id


class _DisjointSets:
    """Sets of names that mean the same thing, kept by union-find with path halving."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def join(self, one: str, other: str) -> None:
        self._parents[self.root(one)] = self.root(other)

    def root(self, name: str) -> str:
        while (parent := self._parents.get(name, name)) != name:
            grandparent = self._parents.get(parent, parent)
            self._parents[name] = grandparent
            name = grandparent
        return name
