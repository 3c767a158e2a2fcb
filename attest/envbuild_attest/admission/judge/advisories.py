"""The `advisories` check: one reason or warning for each package, and what the database could not check.

`rulings.py` has already decided on each finding. The verdict keeps every ruling, so what is worded here can be short.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from envbuild_attest.admission.rulings import Ruling
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.advisories.assessment import Assessment, Match, latest_fix
from envbuild_attest.advisories.flaws import SEVERITIES
from envbuild_attest.advisories.subjects import Subject
from envbuild_attest.policy.model import AdvisoryRules
from envbuild_core.text import count

_SECONDS_PER_DAY = 86400
_NAMES_SHOWN = 5
_PACKAGES_WARNED_OF = 20


def check_advisories(assessment: Assessment, rulings: Sequence[Ruling], rules: AdvisoryRules, now: datetime) -> Check:
    """Return the `advisories` check. It is `not-checked` if the database covers none of the image's ecosystems."""
    refused = [ruling.match for ruling in rulings if ruling.outcome == "refused"]
    tolerated = [ruling.match for ruling in rulings if ruling.outcome == "tolerated"]
    lifted = [ruling for ruling in rulings if ruling.outcome == "lifted"]
    # The packages that can refuse the image. Gaps in the advisories for the others are reported more quietly.
    decisive = [subject for subject in assessment.subjects if rules.deny_embedded or not subject.package.embedded]

    reasons = [Reason("vulnerable", _refusal(matches)) for matches in _by_package(refused)]
    if rules.max_age is not None:
        reasons += _check_age(assessment, decisive, rules.max_age, now)
    warnings = [f"the exemption for {each.target} ended on {each.until}" for each in rules.ended(now.date())]
    warnings += _warn_of([match for match in tolerated if match.finding.fixed])

    uncovered = [ecosystem for ecosystem, newest in assessment.coverage.items() if newest is None]
    covered = [ecosystem for ecosystem in assessment.coverage if ecosystem not in uncovered]
    not_checked = f"not checked: no advisories for {', '.join(uncovered) or 'these packages'}"
    if uncovered or not covered:
        warnings.append(f"{not_checked}; `envbuild advisories update` fetches them")
    decisive_purls = {subject.package.purl for subject in decisive}
    unchecked = [purl for purl in assessment.unchecked if purl in decisive_purls]
    if unchecked:
        packages, examples = count(len(unchecked), "package"), ", ".join(unchecked[:3])
        warnings.append(f"not checked: no database covers {packages}, such as {examples}")
    if not covered and not reasons:
        return Check("advisories", "not-checked", not_checked, warnings=tuple(warnings))

    details = []
    if covered:
        details.append(f"{_tally(refused + tolerated)} in {', '.join(covered)}")
    if unfixed := _distinct(match for match in refused + tolerated if not match.finding.fixed):
        details.append(f"{len(unfixed):,} without a fix")
    if lifted:
        details.append(f"{len(_distinct(ruling.match for ruling in lifted)):,} exempt")
    if uncovered:
        details.append(not_checked)
    if others := len(assessment.unchecked) - len(unchecked):
        details.append(f"not checked: {count(others, 'embedded package')} that no database covers")
    check = Check.of("advisories", "; ".join(details), reasons, warnings)
    # A flaw that has no fix gets no line of warning, and the image is still not clean.
    status = "warn" if tolerated and check.status == "pass" else check.status
    return replace(check, status=status, notes=tuple(_notes(lifted)))


def _check_age(assessment: Assessment, subjects: Sequence[Subject], max_age: int, now: datetime) -> Iterator[Reason]:
    """Refuse for each ecosystem whose advisories are absent, or whose newest one is over `max_age` seconds old."""
    limit = f"the policy's max_age is {max_age / _SECONDS_PER_DAY:g} days"
    for ecosystem in sorted({subject.ecosystem for subject in subjects if subject.ecosystem}):
        newest = assessment.coverage[ecosystem]
        if newest is None:
            problem = f"there are no advisories for {ecosystem}"
        elif (age := (now - newest).total_seconds()) > max_age:
            problem = f"the newest advisory for {ecosystem} is {age / _SECONDS_PER_DAY:,.1f} days old"
        else:
            continue
        yield Reason("advisories-stale", f"{problem}, and {limit}; run `envbuild advisories update`")
    unmatched = [subject.package for subject in subjects if subject.ecosystem is None]
    if debs := [package for package in unmatched if package.ecosystem == "deb" and not package.embedded]:
        problem = f"there are no advisories for {count(len(debs), 'package')} of no known Debian release"
        yield Reason("advisories-stale", f"{problem}, such as {debs[0].purl}, and {limit}; restore /etc/os-release")


def _by_package(matches: Iterable[Match]) -> list[list[Match]]:
    """Group findings by what has to be upgraded: a Debian source, a package, or what ships an embedded package."""
    groups: dict[object, list[Match]] = {}
    for match in matches:
        subject = match.subject
        key = match.finding.embedded_in or (subject.ecosystem, subject.name, match.finding.kernel or subject.version)
        groups.setdefault(key, []).append(match)
    return list(groups.values())


def _distinct(matches: Iterable[Match]) -> list[Match]:
    """Return one finding for each flaw in each source, since the packages that are built from it repeat them."""
    return list({(match.subject.name, match.finding.id): match for match in matches}.values())


def _refusal(matches: list[Match]) -> str:
    malware = _distinct(match for match in matches if match.finding.malicious)
    flaws = _distinct(match for match in matches if not match.finding.malicious)
    problems = []
    if malware:
        ids = [record.id for match in malware for record in match.flaw.records if record.malicious]
        problems.append(f"is known to be malicious: {_listed(ids)}")
    if len(flaws) == 1:
        finding = flaws[0].finding
        aliases = f" ({_listed(finding.aliases)})" if finding.aliases else ""
        problems.append(f"has {finding.id}{aliases}, {finding.severity}")
    elif flaws:
        problems.append(f"has {_tally(flaws)}: {_listed(match.finding.id for match in flaws)}")
    return f"{_package_name(matches)} {', and '.join(problems)}{_fix(matches)}; run `envbuild lock --fix`"


def _warn_of(fixable: list[Match]) -> list[str]:
    """Return a line for each package, starting with those that have the worst flaws."""
    packages = _by_package(fixable)
    warnings = [
        f"the policy tolerates {_tally(matches)} in {_package_name(matches)}{_fix(matches)}"
        for matches in packages[:_PACKAGES_WARNED_OF]
    ]
    if rest := packages[_PACKAGES_WARNED_OF:]:
        warnings.append(f"{count(len(rest), 'more package')} can be fixed; `envbuild verify --json` lists everything")
    return warnings


def _notes(lifted: Sequence[Ruling]) -> Iterator[str]:
    """Yield a line for each statement or exemption, with what it lifted."""
    by_cause: dict[str, list[Match]] = {}
    for ruling in lifted:
        by_cause.setdefault(ruling.why, []).append(ruling.match)
    for why, matches in by_cause.items():
        packages = _listed(map(_package_name, _by_package(matches)))
        yield f"{_listed(match.finding.id for match in matches)} in {packages}: {why}"


def _package_name(matches: Sequence[Match]) -> str:
    """Name the package of one group, as in "openssl 3.5.1-1 (libssl3t64)" or "tool 2.0 (which embeds stdlib 1.22)"."""
    subject = matches[0].subject
    if holder := matches[0].finding.embedded_in:
        return f"{holder} (which embeds {_listed(f'{m.finding.package} {m.finding.version}' for m in matches)})"
    installed = sorted({match.finding.package for match in matches})
    built = "" if installed == [subject.name] else f" ({_listed(installed)})"
    return f"{subject.name} {subject.version}{built}"


def _fix(matches: Sequence[Match]) -> str:
    """Name the version that fixes all of one group's flaws, for each package in the group."""
    by_name: dict[str, list[Match]] = {}
    for match in matches:
        by_name.setdefault(match.subject.name, []).append(match)
    fixes = {name: fixed for name, group in by_name.items() if (fixed := latest_fix(group))}
    is_embedded = matches[0].finding.embedded_in is not None
    versions = [f"{name} {fixed}" if is_embedded else fixed for name, fixed in fixes.items()]
    return f", fixed in {_listed(versions)}" if versions else ""


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMES_SHOWN:,} more" if len(distinct) > _NAMES_SHOWN else ""
    return ", ".join(distinct[:_NAMES_SHOWN]) + more


def _tally(matches: Iterable[Match]) -> str:
    """Count flaws by severity, as in "3 known vulnerabilities (1 high, 2 low)"."""
    severities = Counter(match.finding.severity for match in _distinct(matches))
    total = count(severities.total(), "known vulnerability", "known vulnerabilities")
    parts = [f"{severities[level]:,} {level}" for level in SEVERITIES if severities[level]]
    return f"{total} ({', '.join(parts)})" if parts else total
