"""Writing the in-toto statements that envbuild signs."""

from collections.abc import Mapping
from typing import Any

from envbuild_attest.evidence.statements import STATEMENT_TYPE
from envbuild_core.digests import canonical_json, hex_of
from envbuild_core.image.manifest import MANIFEST


def write_statement(digest: str, predicate_type: str, predicate: Mapping[str, Any]) -> bytes:
    """Return the payload to sign: a statement that `predicate` is about the image with this `digest`."""
    return canonical_json(
        {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": MANIFEST, "digest": {"sha256": hex_of(digest)}}],
            "predicateType": predicate_type,
            "predicate": predicate,
        }
    )
