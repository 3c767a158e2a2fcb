"""The checks of what an image holds: its bytes, its SBOM, its models, its advisories and its denied packages.

The policy is always applied to the inventory that was scanned from the image, and never to what an SBOM claims.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from envbuild_attest.admission.facts import Endorsement, HashedBytes, SbomComparison
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.advisories.assessment import Assessment, Finding
from envbuild_attest.policy.model import SEVERITIES, AdvisoryRules, ModelRules, Policy
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.image.manifest import Manifest
from envbuild_core.parsing.units import format_size, timestamp
from envbuild_core.text import count

_SECONDS_PER_DAY = 86400
_MISMATCHES_SHOWN = 20


def check_integrity(manifest: Manifest, hashed: HashedBytes, signers_without_layout: Sequence[str]) -> Check:
    """Return the `integrity` check of an image whose bytes matched. A mismatch has raised before this is called."""
    size = format_size(sum(layer.size for layer in manifest.layers.values()))
    if hashed.is_fresh:
        detail = f"all {size} match the manifest"
    else:
        detail = f"{size} were hashed at {timestamp(hashed.at)}, and dm-verity has guarded the root since"
    warnings = [f"not checked: {signer} signed no in-toto layout" for signer in signers_without_layout]
    return Check.of("integrity", detail, [], warnings)


def check_sbom(inventory: Inventory, comparisons: Sequence[SbomComparison]) -> tuple[Check, tuple[Endorsement, ...]]:
    """Return the `sbom` check, which passes if every signer that counts has signed a true SBOM.

    A signer can correct a mistake by signing again, so only each signer's most accurate SBOM is judged. The
    endorsements that hold those SBOMs are returned too.
    """
    best: dict[str, SbomComparison] = {}
    for comparison in comparisons:
        signer = comparison.endorsement.signer.id
        if signer not in best or _inaccuracy(comparison) < _inaccuracy(best[signer]):
            best[signer] = comparison
    mismatches = list(dict.fromkeys(text for comparison in best.values() for text in comparison.mismatches))
    warnings = [text for comparison in best.values() for text in comparison.warnings]
    if mismatches:
        detail = f"the signed SBOM differs from the image in {count(len(mismatches), 'place')}"
    else:
        detail = f"{count(len(inventory.packages), 'package')} in the image, as the signed SBOM says"
    reasons = [Reason("sbom-mismatch", text) for text in mismatches[:_MISMATCHES_SHOWN]]
    return Check.of("sbom", detail, reasons, warnings), tuple(comparison.endorsement for comparison in best.values())


def check_models(inventory: Inventory, rules: ModelRules) -> Check:
    """Return the `models` check.

    A dangerous or incomplete file is refused unless the policy lists its digest. An ordinary pickle is refused only if
    the policy denies pickles. Otherwise it gets a warning, unless it is a file of an installed package.
    """
    problems, warnings = [], []
    for model in inventory.models:
        if model.risk == "none" or model.digest in rules.allow:
            continue
        file = f"{model.paths[0]} ({model.digest})"
        if model.risk != "pickle":
            problems.append(f"{file} is {model.risk}: {model.reason}")
        elif rules.deny_pickles:
            problems.append(f"{file} is a pickle, and the policy denies pickles")
        elif model.owner is None:
            warnings.append(f"{model.paths[0]} is a pickle: loading it can run code")
    pickles = [model for model in inventory.models if model.pickle]
    detail = f"{count(len(inventory.models), 'model file')}, {count(len(pickles), 'pickle')}"
    if shipped := sum(model.owner is not None for model in pickles):
        detail += f" ({shipped} shipped by packages)"
    return Check.of("models", detail, [Reason("pickle-model", text) for text in problems], warnings)


def check_advisories(assessment: Assessment, rules: AdvisoryRules, now: datetime) -> Check:
    """Return the `advisories` check. It is `not-checked` if the database covers none of the image's ecosystems.

    A finding refuses the image if its package is known to be malicious, or if it is severe enough and has a fix.
    """
    exempt_ids = {entry.id.upper() for entry in rules.ignore if entry.until is None or now.date() <= entry.until}
    findings = [finding for finding in assessment.findings if not _is_exempt(finding, exempt_ids)]
    reasons = [Reason("vulnerable", _describe(finding)) for finding in findings if _is_refused(finding, rules)]
    if rules.max_age is not None:
        reasons += _check_age(assessment, rules.max_age, now)

    expired = [entry for entry in rules.ignore if entry.id.upper() not in exempt_ids]
    warnings = [f"the exemption for {entry.id} ended on {entry.until}" for entry in expired]
    if tolerated := [finding for finding in findings if not _is_refused(finding, rules)]:
        warnings.append(f"the policy tolerates {_tally(tolerated)}")

    uncovered = [ecosystem for ecosystem, newest in assessment.coverage.items() if newest is None]
    covered = [ecosystem for ecosystem in assessment.coverage if ecosystem not in uncovered]
    not_checked = f"not checked: no advisories for {', '.join(uncovered) or 'these packages'}"
    if uncovered or not covered:
        warnings.append(f"{not_checked}; `envbuild advisories update` fetches them")
    if assessment.unchecked:
        packages, examples = count(len(assessment.unchecked), "package"), ", ".join(assessment.unchecked[:3])
        warnings.append(f"not checked: no database covers {packages}, such as {examples}")
    if not covered and not reasons:
        return Check("advisories", "not-checked", not_checked, warnings=tuple(warnings))

    details = []
    if covered:
        details.append(f"{_tally(findings)} in {', '.join(covered)}")
    if exempt := len(assessment.findings) - len(findings):
        details.append(f"{exempt} exempt")
    if uncovered:
        details.append(not_checked)
    return Check.of("advisories", "; ".join(details), reasons, warnings)


def check_policy(inventory: Inventory, policy: Policy, over_caps: list[Reason]) -> Check:
    """Return the `policy` check, which fails for a denied package or for any of the reasons in `over_caps`."""
    reasons = []
    for package in inventory.packages:
        purls = (package.purl, *package.provides)
        if any(pattern.matches(purl) for pattern in policy.denied_packages for purl in purls):
            message = f"the policy denies {package.name} {package.version} ({package.purl})"
            reasons.append(Reason("denied-package", message))
    reasons += over_caps
    return Check.of("policy", f"{count(len(reasons), 'violation')} of {policy.path}", reasons, [])


def _inaccuracy(comparison: SbomComparison) -> tuple[int, int]:
    return len(comparison.mismatches), len(comparison.warnings)


def _is_exempt(finding: Finding, exempt_ids: set[str]) -> bool:
    return any(name.upper() in exempt_ids for name in (finding.id, *finding.aliases))


def _is_refused(finding: Finding, rules: AdvisoryRules) -> bool:
    return finding.malicious or (finding.fixed is not None and finding.severity in rules.deny)


def _check_age(assessment: Assessment, max_age: int, now: datetime) -> list[Reason]:
    """Refuse for each ecosystem whose advisories are absent, or whose newest one is over `max_age` seconds old."""
    problems = []
    for ecosystem, newest in assessment.coverage.items():
        if newest is None:
            problems.append(f"there are no advisories for {ecosystem}")
        elif (age := (now - newest).total_seconds()) > max_age:
            problems.append(f"the newest advisory for {ecosystem} is {age / _SECONDS_PER_DAY:,.1f} days old")
    advice = f"and the policy's max_age is {max_age / _SECONDS_PER_DAY:g} days; run `envbuild advisories update`"
    return [Reason("advisories-stale", f"{problem}, {advice}") for problem in problems]


def _describe(finding: Finding) -> str:
    names = finding.id
    if finding.aliases:
        names += f" ({', '.join(finding.aliases)})"
    if finding.malicious:
        return f"{finding.package} {finding.version} is known to be malicious: {names}"
    return f"{finding.package} {finding.version} has {names}, {finding.severity}, fixed in {finding.fixed}"


def _tally(findings: list[Finding]) -> str:
    """Count findings by severity, as in "3 known vulnerabilities (1 high, 2 low)"."""
    total = count(len(findings), "known vulnerability", "known vulnerabilities")
    severities = Counter[str](finding.severity for finding in findings)
    parts = [f"{severities[level]} {level}" for level in (*reversed(SEVERITIES), "unrated") if severities[level]]
    return f"{total} ({', '.join(parts)})" if parts else total
