"""Reading in-toto statements, which bind a predicate (the provenance or the SBOM) to an image digest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envbuild_core.digests import is_digest
from envbuild_core.errors import MalformedError
from envbuild_core.parsing.documents import member, parse_object

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PROVENANCE_TYPE = "https://slsa.dev/provenance/v1"
SBOM_TYPE = "https://cyclonedx.org/bom"

# This version has the same fields, and cosign still writes it.
_OLD_STATEMENT_TYPE = "https://in-toto.io/Statement/v0.1"
_WHAT = "the signed statement"


@dataclass(frozen=True)
class Statement:
    """A claim, the predicate, about one or more files, the subjects."""

    subjects: tuple[str, ...]
    """The SHA-256 digest of each subject that has one. An image's subject is its manifest."""
    predicate_type: str
    predicate: dict[str, Any]


def read_statement(payload: bytes) -> Statement:
    """Parse a bundle's payload as a statement, or raise `MalformedError`. The predicate's contents are not checked."""
    document = parse_object(payload, _WHAT)
    if member(document, "_type", str, _WHAT) not in (STATEMENT_TYPE, _OLD_STATEMENT_TYPE):
        raise MalformedError(f"{_WHAT} is not an in-toto Statement")
    digests = [member(subject, "digest", dict, _WHAT) for subject in member(document, "subject", list, _WHAT)]
    subjects = tuple("sha256:" + member(digest, "sha256", str, _WHAT) for digest in digests if "sha256" in digest)
    if not all(is_digest(subject) for subject in subjects):
        raise MalformedError(f"{_WHAT} has a subject with an invalid digest")
    return Statement(
        subjects, member(document, "predicateType", str, _WHAT), member(document, "predicate", dict, _WHAT)
    )


def sbom_copy(sbom: Mapping[str, Any]) -> bytes:
    """Return the exact bytes of an export's `sbom.cdx.json`.

    The in-toto link of the scan step holds their digest, and verification computes them again from the signed SBOM. So
    the formatting must never change.
    """
    return json.dumps(sbom, indent=2, sort_keys=True).encode() + b"\n"
