"""Verifying an attestation's two Sigstore bundles. Whether the policy trusts their signer is for the judge to say."""

import json
import os
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec

from envbuild_attest.admission.facts import InvalidAttestation, VerifiedAttestation, VerifiedBundle
from envbuild_attest.admission.gather.cache import ResultCache
from envbuild_attest.evidence.statements import PAYLOAD_TYPE, PROVENANCE_TYPE, SBOM_TYPE, Statement, read_statement
from envbuild_attest.evidence.verify import Signer, verify_bundle
from envbuild_attest.policy.model import Policy
from envbuild_core.digests import digest_bytes, digest_file
from envbuild_core.errors import DigestMismatchError, EvidenceError, MalformedError
from envbuild_core.image.attestations import PROVENANCE_BUNDLE, SBOM_BUNDLE, Attestation


def verify_attestation(
    attestation: Attestation, policy: Policy, results: ResultCache
) -> VerifiedAttestation | InvalidAttestation:
    """Verify the provenance and then the SBOM of one signer's folder, and stop at the first that is invalid."""
    bundles = []
    for name, predicate_type in ((PROVENANCE_BUNDLE, PROVENANCE_TYPE), (SBOM_BUNDLE, SBOM_TYPE)):
        path = f"{attestation.folder}/{name}"
        if name not in attestation.files:
            return InvalidAttestation(path, None)
        try:
            bundles.append(_verify(attestation.files[name], predicate_type, policy, results))
        except EvidenceError as error:
            return InvalidAttestation(path, error)
    provenance, sbom = bundles
    return VerifiedAttestation(attestation, provenance, sbom)


def _verify(raw: bytes, predicate_type: str, policy: Policy, results: ResultCache) -> VerifiedBundle:
    """Check a bundle's signature, payload type, predicate type and subject, or raise an `EvidenceError`."""
    statement: Statement | None = None

    def check_signature() -> bytes:
        # A failure raises, so it is never cached. Its cause may be temporary, such as a wrong clock.
        nonlocal statement
        envelope = verify_bundle(raw, keys=policy.keys, trust_root=policy.trust_root)
        if envelope.payload_type != PAYLOAD_TYPE:
            raise MalformedError(f"its payload type is {envelope.payload_type}, not {PAYLOAD_TYPE}")
        statement = read_statement(envelope.payload)
        summary = {
            "signer": asdict(envelope.signer),
            "predicate_type": statement.predicate_type,
            "subjects": statement.subjects,
        }
        return json.dumps(summary).encode()

    key_ids = sorted(key.id for key in policy.keys)
    inputs = ["verified bundle", digest_bytes(raw), digest_file(policy.trust_root), *_libraries(), *key_ids]
    signed = json.loads(results.get(inputs, check_signature))
    if signed["predicate_type"] != predicate_type:
        raise MalformedError(f"its predicate type is {signed['predicate_type']}, not {predicate_type}")
    if results.image not in signed["subjects"]:
        subjects = ", ".join(signed["subjects"][:3]) or "nothing"
        raise DigestMismatchError(f"it was signed for {subjects}, and this manifest is {results.image}")
    return VerifiedBundle(raw, Signer(**signed["signer"]), statement)


@cache
def _libraries() -> tuple[str, ...]:
    """Identify the installed copies of the libraries that verify signatures, so that an upgrade empties the cache.

    This looks at their files, because importing them for their versions would take longer than a cached admission.
    """
    stamps = []
    for name in ("sigstore", "cryptography"):
        package = find_spec(name)
        if package and package.origin:
            status = os.stat(package.origin)
            stamps.append(f"{package.origin} {status.st_size} {status.st_mtime_ns} {status.st_ino}")
    return tuple(stamps)
