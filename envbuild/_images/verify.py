"""Admission without a boot."""

import os
from pathlib import Path

from envbuild._images.refs import DEFAULT_REF, RegistryReference, parse_ref, settle_name
from envbuild_attest.admission import Candidate, Verdict, examine
from envbuild_attest.policy.model import Policy, load_policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home


def verify(
    ref: RegistryReference = DEFAULT_REF, *, policy: str | os.PathLike[str] | None = None, deep: bool = False
) -> Verdict:
    """Judge an image as a boot would. A refusal is returned, not raised: look at `.admitted` and `.reasons`.

    `deep` trusts no cache, and also checks the in-toto layouts.
    """
    home, image = Home.current(), parse_ref(ref)
    rules = load_policy(None if policy is None else Path(policy), home)
    candidate = image.locate(home)
    verdict = examine(candidate, policy=rules, home=home, log=AuditLog(home.audit_log), deep=deep)
    settle_name(candidate, verdict, home)
    return verdict


def rehearse(candidate: Candidate, policy: Policy, home: Home) -> Verdict:
    """A verdict that lets nothing boot, and so stays out of the audit log."""
    with home.scratch() as scratch:
        return examine(candidate, policy=policy, home=home, log=AuditLog(scratch / "audit.jsonl"))
