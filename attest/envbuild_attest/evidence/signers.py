"""The type that names who made a signature, and the two errors with which checking a signature fails."""

import hashlib
from dataclasses import dataclass

from envbuild_core.digests import canonical_json
from envbuild_core.errors import EvidenceError


class BadSignatureError(EvidenceError):
    """A bundle claims to be from a trusted key or certificate authority, and does not verify."""

    code = "bad-signature"


class UntrustedSignerError(EvidenceError):
    """A bundle is from an unknown key, or from an authority that the trust root does not hold."""

    code = "untrusted-signer"


@dataclass(frozen=True)
class Signer:
    """Who made a signature: a key, or a keyless identity as its certificate states it.

    For a key, every field but `id` is None.
    """

    id: str
    """`key-` or `oidc-`, then 32 hex digits. It names the signer's folder, and a policy revokes a signer by it."""
    issuer: str | None = None
    """The address of the OpenID provider that vouched for the identity."""
    identity: str | None = None
    """An email address, a user name, or the address of a CI workflow."""
    repository: str | None = None
    """The repository whose CI job signed, as `owner/name`."""
    ref: str | None = None
    """The git ref that the job ran on, such as `refs/heads/main`."""


def identity_id(issuer: str, identity: str) -> str:
    """Return the signer id of a keyless identity. It is the same for every certificate that the identity gets."""
    return "oidc-" + hashlib.sha256(canonical_json([issuer, identity])).hexdigest()[:32]
