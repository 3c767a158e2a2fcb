"""Taking the signed SBOM out of an image's attestations."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.signers import check_signers
from envbuild_attest.admission.source import Source
from envbuild_attest.policy import Policy
from envbuild_attest.statements import SBOM_TYPE, read_statement
from envbuild_core import progress
from envbuild_core.attestations import SBOM_BUNDLE, Attestation
from envbuild_core.documents import member, parse_object
from envbuild_core.errors import EnvbuildError, EvidenceError
from envbuild_core.home import Home


class NoSbomError(EnvbuildError):
    exit_status = 3


def signed_sbom(folder: Path, policy: Policy, home: Home) -> dict[str, Any]:
    """The SBOM that a trusted signer signed. Failing that, an untrusted signer's, with a warning."""
    source = Source(folder, home)
    check, endorsements = check_signers(
        source.attestations, lambda: source.signed_name, policy, Cache(home, source.digest)
    )
    if endorsements:
        return endorsements[0].sbom.statement.predicate
    merely_untrusted = all(reason.code in ("untrusted-signer", "revoked") for reason in check.reasons)
    if merely_untrusted and (sbom := claimed_sbom(source.attestations, source.digest)):
        progress.warn(f"this SBOM is not verified: {check.reasons[0].message}")
        return sbom
    lines = [f"{reason.code}: {reason.message}" for reason in check.reasons]
    raise NoSbomError("\n".join(["the image has no signed SBOM", *lines]))


def claimed_sbom(attestations: Sequence[Attestation], digest: str) -> dict[str, Any] | None:
    """The first SBOM that says it is about the image. No signature is checked."""
    for attestation in attestations:
        try:
            envelope = parse_object(attestation.files[SBOM_BUNDLE], SBOM_BUNDLE).get("dsseEnvelope")
            statement = read_statement(base64.b64decode(member(envelope, "payload", str, SBOM_BUNDLE)))
        except (KeyError, ValueError, EvidenceError):
            continue
        if statement.predicate_type == SBOM_TYPE and digest in statement.subjects:
            return statement.predicate
    return None
