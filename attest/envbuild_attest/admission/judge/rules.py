"""Step 4: today's policy, applied to the live inventory. These functions do no I/O."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.advisories.database import Assessment, Finding
from envbuild_attest.policy.model import SEVERITIES, AdvisoryRules, ModelRules, Policy, SandboxCaps
from envbuild_attest.scan.inventory import Inventory
from envbuild_core.image.manifest import SandboxDefaults
from envbuild_core.parsing.hosts import ALIASES, HostPattern, normalise_pattern
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count

_DAY = 86400


@dataclass(frozen=True)
class SandboxRequest:
    """What the caller asks for on top of the image's signed defaults."""

    cpus: int | None = None
    memory: int | None = None
    disk: int | None = None
    allow_hosts: tuple[str, ...] = ()
    accelerator: str | None = None
    """None when nothing will boot."""

    def over(self, defaults: SandboxDefaults, spec_hosts: tuple[str, ...] | None = None) -> SandboxDefaults:
        """The sandbox that results. With `spec_hosts`, the defaults open only what those open too."""
        signed = defaults.allow_hosts if spec_hosts is None else _common_hosts(defaults.allow_hosts, spec_hosts)
        hosts = dict.fromkeys(map(normalise_pattern, (*signed, *self.allow_hosts)))
        return SandboxDefaults(
            self.cpus or defaults.cpus, self.memory or defaults.memory, self.disk or defaults.disk, tuple(hosts)
        )


def check_models(inventory: Inventory, rules: ModelRules) -> Check:
    reasons, warnings = [], []
    judged = [model for model in inventory.models if model.risk != "none" and model.digest not in rules.allow]
    for model in judged:
        what = f"{model.paths[0]} ({model.digest})"
        if model.risk != "pickle":
            reasons.append(f"{what} is {model.risk}: {model.reason}")
        elif rules.deny_pickles:
            reasons.append(f"{what} is a pickle, and the policy denies pickles")
        elif model.owner is None:
            warnings.append(f"{model.paths[0]} is a pickle: loading it can run code")
    pickles = [model for model in inventory.models if model.pickle]
    detail = f"{count(len(inventory.models), 'model file')}, {count(len(pickles), 'pickle')}"
    if shipped := sum(model.owner is not None for model in pickles):
        detail += f" ({shipped} shipped by packages)"
    return Check.of("models", detail, [Reason("pickle-model", text) for text in reasons], warnings)


def check_advisories(assessment: Assessment, rules: AdvisoryRules, now: datetime) -> Check:
    ignored = {entry.id.upper() for entry in rules.ignore if entry.until is None or now.date() <= entry.until}
    findings = [f for f in assessment.findings if ignored.isdisjoint(name.upper() for name in (f.id, *f.aliases))]
    refused = [f for f in findings if f.malicious or (f.fixed is not None and f.severity in rules.deny)]
    reasons = [Reason("vulnerable", _describe(finding)) for finding in refused]
    if rules.max_age is not None:
        reasons += _stale(assessment, rules.max_age, now)

    warnings = [f"the exemption for {e.id} ended on {e.until}" for e in rules.ignore if e.id.upper() not in ignored]
    if len(findings) > len(refused):
        warnings.append(f"the policy tolerates {_tally([f for f in findings if f not in refused])}")
    missing = [ecosystem for ecosystem, newest in assessment.coverage.items() if newest is None]
    checked = [ecosystem for ecosystem in assessment.coverage if ecosystem not in missing]
    unchecked = f"not checked: no advisories for {', '.join(missing) or 'these packages'}"
    if missing or not checked:
        warnings.append(f"{unchecked}; `envbuild advisories update` fetches them")
    if assessment.unchecked:
        sample = ", ".join(assessment.unchecked[:3])
        warnings.append(
            f"not checked: no database covers {count(len(assessment.unchecked), 'package')}, such as {sample}"
        )
    if not checked and not reasons:
        return Check("advisories", "not-checked", unchecked, warnings=tuple(warnings))

    parts = [f"{_tally(findings)} in {', '.join(checked)}"] if checked else []
    if exempt := len(assessment.findings) - len(findings):
        parts.append(f"{exempt} exempt")
    return Check.of("advisories", "; ".join(parts + [unchecked] * bool(missing)), reasons, warnings)


def check_revocation(digest: str, policy: Policy) -> Check | None:
    """The failed policy check of a revoked image. It needs only the digest, so it runs before any layer is read."""
    if digest not in policy.revoked_images:
        return None
    reason = Reason("revoked", f"the policy revokes the image {digest}")
    return Check.of("policy", f"1 violation of {policy.path}", [reason], [])


def check_policy(inventory: Inventory, policy: Policy, denied: list[Reason]) -> Check:
    """Denied packages, together with what `check_sandbox` has `denied`."""
    reasons = [
        Reason("denied-package", f"the policy denies {package.name} {package.version} ({package.purl})")
        for package in inventory.packages
        if any(
            pattern.matches(purl) for pattern in policy.denied_packages for purl in (package.purl, *package.provides)
        )
    ]
    reasons += denied
    return Check.of("policy", f"{count(len(reasons), 'violation')} of {policy.path}", reasons, [])


def check_sandbox(sandbox: SandboxDefaults, accelerator: str | None, caps: SandboxCaps) -> list[Reason]:
    problems = [
        f"{show(asked)} is over the policy's max_{name} of {show(cap)}; ask for less with --{name}"
        for name, asked, cap, show in (
            ("cpus", sandbox.cpus, caps.max_cpus, str),
            ("memory", sandbox.memory, caps.max_memory, format_size),
            ("disk", sandbox.disk, caps.max_disk, format_size),
        )
        if cap is not None and asked > cap
    ]
    if caps.require_kvm and accelerator not in (None, "kvm"):
        problems.append("the policy requires KVM, which does not work here; `envbuild doctor` says why")
    if caps.allow_hosts is not None:
        problems += [
            f"the policy's allow_hosts does not cover {host}"
            for host in sandbox.allow_hosts
            if not any(_covers(cap, host) for cap in caps.allow_hosts)
        ]
    return [Reason("sandbox-denied", problem) for problem in problems]


def _common_hosts(one: tuple[str, ...], other: tuple[str, ...]) -> list[str]:
    """The patterns, from either list, that both lists allow in full."""
    return [
        host
        for host in (*one, *other)
        if any(_covers(cap, host) for cap in one) and any(_covers(cap, host) for cap in other)
    ]


def _covers(cap: str, host: str) -> bool:
    if cap in ALIASES or host in ALIASES:
        return cap == host
    return HostPattern.parse(cap).covers(HostPattern.parse(host))


def _stale(assessment: Assessment, max_age: int, now: datetime) -> list[Reason]:
    problems = [
        f"there are no advisories for {ecosystem}"
        if newest is None
        else f"the newest advisory for {ecosystem} is {(now - newest).total_seconds() / _DAY:,.1f} days old"
        for ecosystem, newest in assessment.coverage.items()
        if newest is None or (now - newest).total_seconds() > max_age
    ]
    advice = f"and the policy's max_age is {max_age / _DAY:g} days; run `envbuild advisories update`"
    return [Reason("advisories-stale", f"{problem}, {advice}") for problem in problems]


def _describe(finding: Finding) -> str:
    names = finding.id + (f" ({', '.join(finding.aliases)})" if finding.aliases else "")
    if finding.malicious:
        return f"{finding.package} {finding.version} is known to be malicious: {names}"
    return f"{finding.package} {finding.version} has {names}, {finding.severity}, fixed in {finding.fixed}"


def _tally(findings: list[Finding]) -> str:
    severities = Counter[str](finding.severity for finding in findings)
    parts = [f"{severities[level]} {level}" for level in (*reversed(SEVERITIES), "unrated") if severities[level]]
    return count(len(findings), "known vulnerability", "known vulnerabilities") + (
        f" ({', '.join(parts)})" if parts else ""
    )
