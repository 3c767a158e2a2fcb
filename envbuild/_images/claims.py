"""Reading what an image's attestations claim. Nothing here checks a signature."""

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
    """The predicate of each file named `bundle` that says it is about the image."""
    for attestation in attestations:
        try:
            envelope = parse_object(attestation.files[bundle], bundle).get("dsseEnvelope")
            statement = read_statement(base64.b64decode(member(envelope, "payload", str, bundle)))
        except (KeyError, ValueError, EvidenceError):
            continue
        if statement.predicate_type == predicate_type and digest in statement.subjects:
            yield statement.predicate


def claimed_sboms(attestations: Sequence[Attestation], digest: str) -> list[dict[str, Any]]:
    """Each different SBOM that says it is about the image."""
    found: list[dict[str, Any]] = []
    for sbom in claimed_predicates(attestations, digest, SBOM_BUNDLE, SBOM_TYPE):
        if sbom not in found:
            found.append(sbom)
    return found
