"""Reading the statements in an image's attestations without checking their signatures.

The results are unverified. They serve to find an image or search the log, and must never decide whether one may boot.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from envbuild_attest.evidence.statements import SBOM_TYPE, read_statement
from envbuild_core.errors import EvidenceError
from envbuild_core.image.attestations import SBOM_BUNDLE, Attestation
from envbuild_core.parsing.documents import member, parse_object


def claimed_predicates(
    attestations: Sequence[Attestation], digest: str, bundle: str, predicate_type: str
) -> Iterator[dict[str, Any]]:
    """Yield the predicate of each attestation's file named `bundle`, if it has that type and is about the image.

    Files that are missing or malformed are skipped.
    """
    for attestation in attestations:
        try:
            envelope = parse_object(attestation.files[bundle], bundle).get("dsseEnvelope")
            statement = read_statement(base64.b64decode(member(envelope, "payload", str, bundle)))
        except (KeyError, ValueError, EvidenceError):
            continue
        if statement.predicate_type == predicate_type and digest in statement.subjects:
            yield statement.predicate


def claimed_sboms(attestations: Sequence[Attestation], digest: str) -> list[dict[str, Any]]:
    """Return the distinct SBOMs in `attestations` that name the image `digest` as their subject."""
    found: list[dict[str, Any]] = []
    for sbom in claimed_predicates(attestations, digest, SBOM_BUNDLE, SBOM_TYPE):
        if sbom not in found:
            found.append(sbom)
    return found
