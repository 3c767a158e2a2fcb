"""VEX statements in a form that both formats share, and the rule for which of them wins."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from envbuild_attest.advisories.assessment import Match
from envbuild_attest.advisories.subjects import Copy
from envbuild_attest.policy.vex.identity import ImageIdentity
from envbuild_attest.policy.vex.products import Product
from envbuild_core.parsing.units import timestamp

_UNDATED = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class VexStatement:
    """One claim about whether a flaw affects some products."""

    file: Path
    label: str
    """The statement's own id, or else its place in the file."""
    vulnerability: str
    aliases: tuple[str, ...]
    products: tuple[Product, ...]
    status: str
    """The status in its format's own word, such as `not_affected` or `in_triage`."""
    lifts: bool
    """Whether that status says that the products are not, or are no longer, affected."""
    justification: str
    author: str
    time: datetime | None
    order: int = 0
    """Among one file's statements of the same time, the highest wins. It is 0 if the format gives no such order."""

    def __str__(self) -> str:
        why = f" ({self.justification})" if self.justification else ""
        return f"{self.label} in {self.file.name} says {self.status}{why}"

    def to_json(self) -> dict[str, Any]:
        """Return the statement as it appears in JSON output."""
        return {
            "file": str(self.file),
            "statement": self.label,
            "vulnerability": self.vulnerability,
            "status": self.status,
            "justification": self.justification or None,
            "author": self.author or None,
            "time": timestamp(self.time) if self.time else None,
        }


class VexStatements(NamedTuple):
    """The statements of all the files that a policy names."""

    by_name: dict[str, list[VexStatement]]
    """The statements under each id of their flaw, in upper case."""

    @classmethod
    def of(cls, statements: Iterable[VexStatement]) -> "VexStatements":
        """Return an index of the statements."""
        by_name: dict[str, list[VexStatement]] = {}
        for statement in statements:
            for name in {name.upper() for name in (statement.vulnerability, *statement.aliases)}:
                by_name.setdefault(name, []).append(statement)
        return cls(by_name)

    def current(self, match: Match, image: ImageIdentity) -> VexStatement | None:
        """Return the statement that is in force for a finding, or None if there is none.

        A statement that lifts the finding is returned only if every copy of the package has one that does.
        """
        about_flaw = self._about(match)
        if not about_flaw:
            return None
        winners = [_latest(about_flaw, copy, image) for copy in match.subject.copies]
        return next((each for each in winners if each is None or not each.lifts), winners[0])

    def _about(self, match: Match) -> list[VexStatement]:
        """Return the statements about a flaw. One that lists a bulletin as an alias is not about its other flaws."""
        bulletins = {name.upper() for name in match.flaw.bulletins}
        return [
            statement
            for name in map(str.upper, (match.flaw.id, *match.flaw.aliases))
            for statement in self.by_name.get(name, ())
            if name not in bulletins or statement.vulnerability.upper() == name
        ]


def _latest(statements: list[VexStatement], copy: Copy, image: ImageIdentity) -> VexStatement | None:
    """Return the latest statement about one copy. Where neither time nor order decides, the finding is not lifted."""
    by_file: dict[Path, list[VexStatement]] = {}
    for statement in statements:
        if any(product.covers(copy, image) for product in statement.products):
            by_file.setdefault(statement.file, []).append(statement)
    last_words = [
        max(group, key=lambda each: (each.time or _UNDATED, each.order, not each.lifts)) for group in by_file.values()
    ]
    return max(last_words, key=lambda each: (each.time or _UNDATED, not each.lifts), default=None)
