"""Verifying the signature of one Sigstore bundle, offline.

This establishes who signed which bytes. Admission decides whether the policy trusts that signer, and whether the bytes
are the right statement about the right image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.evidence.bundles import Bundle, read_bundle
from envbuild_attest.evidence.keys import PublicKey
from envbuild_attest.evidence.signers import BadSignatureError, Signer, UntrustedSignerError

__all__ = ["BadSignatureError", "Envelope", "Signer", "UntrustedSignerError", "verify_bundle"]


@dataclass(frozen=True)
class Envelope:
    """A payload whose signature has been verified, and who signed it."""

    signer: Signer
    payload_type: str
    payload: bytes


def verify_bundle(bundle: bytes, *, keys: Sequence[PublicKey], trust_root: Path) -> Envelope:
    """Verify a bundle against `keys`, or against `trust_root` if it is keyless, and return what was signed.

    Raises `UntrustedSignerError` for an unknown key or certificate authority, `BadSignatureError` for a known one whose
    signature does not verify, and another `EvidenceError` for a bundle that cannot be read.
    """
    claimed = read_bundle(bundle)
    if claimed.certificate is None:
        signer = _key_signer(claimed, keys)
    else:
        # Imported here because it loads the cryptography library, which a boot with cached results does not need.
        from envbuild_attest.evidence.certificates import certified_signer

        signer = certified_signer(bundle, claimed, trust_root)
    return Envelope(signer, claimed.payload_type, claimed.payload)


def _key_signer(bundle: Bundle, keys: Sequence[PublicKey]) -> Signer:
    """Return the signer for whichever of `keys` signed the bundle.

    The bundle's key hint is not signed, so it proves nothing. It only narrows the search, and tells a bad signature
    from an unknown key.
    """
    hinted = [key for key in keys if key.hint == bundle.hint]
    message = bundle.message
    for key in hinted or keys:
        if key.verifies(bundle.signature, message):
            return Signer(key.id)
    if hinted:
        raise BadSignatureError(f"the signature of {hinted[0].id} does not match what it signs")
    raise UntrustedSignerError("it is signed with a key that the policy does not list")
