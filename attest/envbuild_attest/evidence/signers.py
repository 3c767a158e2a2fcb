"""Who made a signature, and the two ways in which one fails."""

import hashlib
from dataclasses import dataclass

from envbuild_core.digests import canonical_json
from envbuild_core.errors import EvidenceError


class BadSignatureError(EvidenceError):
    """A bundle names a trusted key or authority, and does not hold up."""

    code = "bad-signature"


class UntrustedSignerError(EvidenceError):
    """A bundle is from an unknown key, or from an authority that the trust root does not hold."""

    code = "untrusted-signer"


@dataclass(frozen=True)
class Signer:
    """A key, which has only an `id`, or a keyless identity as its certificate states it."""

    id: str
    issuer: str | None = None
    identity: str | None = None
    repository: str | None = None
    """As `owner/name`."""
    ref: str | None = None


def identity_id(issuer: str, identity: str) -> str:
    return "oidc-" + hashlib.sha256(canonical_json([issuer, identity])).hexdigest()[:32]
