"""What the policy makes of each finding: it refuses the image, it is tolerated, or an exception lifts it.

Nothing here does I/O or reads the clock. `judge/advisories.py` words these rulings as reasons and warnings.
"""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from envbuild_attest.advisories.assessment import Match
from envbuild_attest.advisories.flaws import UNIMPORTANT, Record
from envbuild_attest.advisories.subjects import Subject
from envbuild_attest.policy.model import AdvisoryRules, Exemption
from envbuild_attest.policy.vex.identity import ImageIdentity

if TYPE_CHECKING:
    from envbuild_attest.policy.vex.statements import VexStatement

Outcome = Literal["refused", "tolerated", "lifted"]


class Ruling(NamedTuple):
    """The policy's decision on one finding."""

    match: Match
    outcome: Outcome
    why: str
    """The rule that decided, in a few words for people."""
    exemption: Exemption | None = None
    """The entry of `ignore` that lifted the finding."""
    statement: "VexStatement | None" = None
    """The VEX statement that is in force for the finding, whether or not it lifted it."""

    def to_json(self) -> dict[str, Any]:
        """Return the finding and the decision, as they appear in JSON output."""
        return self.match.finding.to_json() | {
            "outcome": self.outcome,
            "why": self.why,
            "ignore": self.exemption.to_json() if self.exemption else None,
            "vex": self.statement.to_json() if self.statement else None,
        }


def rule_on(matches: Iterable[Match], rules: AdvisoryRules, image: ImageIdentity, today: date) -> tuple[Ruling, ...]:
    """Return a ruling for each finding, in the same order."""
    in_force = [entry for entry in rules.ignore if not entry.has_ended(today)]
    exemptions: dict[int, list[Exemption]] = {}  # One package can have thousands of findings.
    rulings = []
    for match in matches:
        if (key := id(match.subject)) not in exemptions:
            exemptions[key] = [entry for entry in in_force if _covers(entry, match.subject)]
        statement = rules.vex.current(match, image) if rules.vex else None
        if match.flaw.malicious:
            rulings.append(_rule_on_malware(match, exemptions[key], statement))
        else:
            rulings.append(_rule_on_flaw(match, rules, exemptions[key], statement))
    return tuple(rulings)


def _rule_on_malware(match: Match, exemptions: Sequence[Exemption], statement: "VexStatement | None") -> Ruling:
    """Refuse, unless an exemption has the id of a record that calls the package malicious."""
    own_ids = {record.id.upper() for record in match.flaw.records if record.malicious}
    for entry in exemptions:
        if entry.id and entry.id.upper() in own_ids:
            return Ruling(match, "lifted", str(entry), entry, statement)
    return Ruling(match, "refused", "the package is known to be malicious", None, statement)


def _rule_on_flaw(
    match: Match, rules: AdvisoryRules, exemptions: Sequence[Exemption], statement: "VexStatement | None"
) -> Ruling:
    records: Sequence[Record] = match.flaw.records
    for entry in exemptions:
        records = _left_by(entry, match, records, rules)
        if not records:
            return Ruling(match, "lifted", str(entry), entry, statement)
    if statement and statement.lifts:
        return Ruling(match, "lifted", str(statement), None, statement)
    if why := _why_tolerated(match, records, rules):
        return Ruling(match, "tolerated", why, None, statement)
    return Ruling(match, "refused", "it has a fix, and the policy denies its severity", None, statement)


def _left_by(entry: Exemption, match: Match, records: Sequence[Record], rules: AdvisoryRules) -> Sequence[Record]:
    """Return the records of a flaw that an exemption does not lift. It usually lifts all of them or none.

    An explicit policy never becomes weaker. So there, a bulletin's id lifts the bulletin and not its flaws' records.
    """
    if entry.id is None:
        return ()
    name = entry.id.upper()
    if name not in map(str.upper, (match.flaw.id, *match.flaw.aliases)):
        return records
    if rules.is_explicit and name in map(str.upper, match.flaw.bulletins):
        return [each for each in records if name not in map(str.upper, (each.id, *each.aliases))]
    return ()


def _why_tolerated(match: Match, records: Sequence[Record], rules: AdvisoryRules) -> str | None:
    finding = match.finding
    if finding.fixed is None:
        return "it has no fix yet"
    # A bulletin has no rating of its own, and `unrated = "deny"` refuses it even if its flaws are rated.
    severities = {record.severity for record in records if record.announces}
    rated = {record.severity for record in records if not record.announces}
    if severities.union(rated - {"unrated"} or rated).isdisjoint(rules.deny):
        return "the policy does not deny its severity"
    if finding.urgency == UNIMPORTANT and not rules.is_explicit:
        return "Debian judges it unimportant"
    if finding.kernel and not rules.deny_kernel:
        return 'it is in the kernel, and `kernel` is "warn"'
    if finding.embedded_in and not rules.deny_embedded:
        return 'it is in an embedded package, and `embedded` is "warn"'
    return None


def _covers(entry: Exemption, subject: Subject) -> bool:
    """Return whether an exemption is for this package, for its Debian source, or for what carries every copy of it."""
    pattern = entry.package
    return pattern is None or all(any(map(pattern.matches_package, copy)) for copy in subject.copies)
