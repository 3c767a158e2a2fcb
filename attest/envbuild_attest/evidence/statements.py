"""in-toto Statements, which bind a predicate (the provenance or the SBOM) to an image digest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envbuild_core.digests import canonical_json, hex_of, is_digest
from envbuild_core.errors import MalformedError
from envbuild_core.image.manifest import MANIFEST
from envbuild_core.parsing.documents import member, parse_object

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PROVENANCE_TYPE = "https://slsa.dev/provenance/v1"
SBOM_TYPE = "https://cyclonedx.org/bom"

_OLD_STATEMENT_TYPE = "https://in-toto.io/Statement/v0.1"  # the same fields; cosign still writes it
_WHAT = "the signed statement"


@dataclass(frozen=True)
class Statement:
    subjects: tuple[str, ...]
    """The SHA-256 digest of each subject that has one."""
    predicate_type: str
    predicate: dict[str, Any]


def write_statement(digest: str, predicate_type: str, predicate: Mapping[str, Any]) -> bytes:
    return canonical_json(
        {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": MANIFEST, "digest": {"sha256": hex_of(digest)}}],
            "predicateType": predicate_type,
            "predicate": predicate,
        }
    )


def read_statement(payload: bytes) -> Statement:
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
    """The exact bytes of an export's `sbom.cdx.json`, whose digest the in-toto scan link holds."""
    return json.dumps(sbom, indent=2, sort_keys=True).encode() + b"\n"
