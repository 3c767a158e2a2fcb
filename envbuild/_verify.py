"""Admission without a boot."""

import os
from pathlib import Path

from envbuild._refs import DEFAULT_REF, Reference, locate
from envbuild_attest.admission import Verdict, examine
from envbuild_attest.policy import load_policy
from envbuild_core.audit import AuditLog
from envbuild_core.home import Home


def verify(
    ref: Reference = DEFAULT_REF, *, policy: str | os.PathLike[str] | None = None, deep: bool = False
) -> Verdict:
    """Judge an image as a boot would. A refusal is returned, not raised: look at `.admitted` and `.reasons`.

    `deep` trusts no cache, and also checks the in-toto layouts.
    """
    home = Home.current()
    rules = load_policy(None if policy is None else Path(policy), home)
    return examine(locate(ref, home), policy=rules, home=home, log=AuditLog(home.audit_log), deep=deep)
