"""Running admission without a boot, and writing the verdict as a report."""

import os
from pathlib import Path

from envbuild._images.refs import DEFAULT_REF, parse_ref
from envbuild_attest.admission import Candidate, Verdict, examine, settle_name
from envbuild_attest.policy import Policy, load_policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.files import write_atomic
from envbuild_core.home import Home


def verify(
    ref: str | os.PathLike[str] = DEFAULT_REF, *, policy: str | os.PathLike[str] | None = None, deep: bool = False
) -> Verdict:
    """Check an image as a boot would, record the verdict in the audit log, and return it.

    A refusal is returned, not raised, so look at the verdict's `admitted` and `reasons`. `policy` is a file to use in
    place of this host's policy. With `deep`, no cached result is trusted, and the in-toto layouts are checked too.
    """
    home, image = Home.current(), parse_ref(ref)
    rules = load_policy(None if policy is None else Path(policy), home)
    candidate = image.locate(home)
    verdict = examine(candidate, policy=rules, home=home, log=AuditLog(home.audit_log), deep=deep)
    settle_name(candidate, verdict, home)
    return verdict


def write_report(verdict: Verdict, path: str | os.PathLike[str]) -> None:
    """Write a verdict and its evidence to `path`, as one self-contained HTML page for an auditor."""
    from envbuild_attest.report import render_report

    write_atomic(Path(path), render_report(verdict).encode(errors="backslashreplace"))


def trial_verdict(candidate: Candidate, policy: Policy, home: Home) -> Verdict:
    """Return what admission would decide, for envbuild's own use. It allows no boot, so it is not logged."""
    with home.scratch() as scratch:
        return examine(candidate, policy=policy, home=home, log=AuditLog(scratch / "audit.jsonl"))
