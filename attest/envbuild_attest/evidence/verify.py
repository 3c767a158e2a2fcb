"""Checking one bundle, offline. Whether its signer and its statement are the right ones is for admission to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.evidence.bundles import Bundle, read_bundle
from envbuild_attest.evidence.keys import PublicKey
from envbuild_attest.evidence.signers import BadSignatureError, Signer, UntrustedSignerError

__all__ = ["BadSignatureError", "Envelope", "Signer", "UntrustedSignerError", "verify_bundle"]


@dataclass(frozen=True)
class Envelope:
    """What `signer` has provably signed."""

    signer: Signer
    payload_type: str
    payload: bytes


def verify_bundle(bundle: bytes, *, keys: Sequence[PublicKey], trust_root: Path) -> Envelope:
    """Check a bundle against `keys`, or against `trust_root` if it is keyless."""
    claimed = read_bundle(bundle)
    if claimed.certificate is None:
        signer = _key_signer(claimed, keys)
    else:
        from envbuild_attest.evidence.certificates import certified_signer

        signer = certified_signer(bundle, claimed, trust_root)
    return Envelope(signer, claimed.payload_type, claimed.payload)


def _key_signer(bundle: Bundle, keys: Sequence[PublicKey]) -> Signer:
    """The hint is not signed. It only narrows the search, and tells a bad signature from an unknown key."""
    named = [key for key in keys if key.hint == bundle.hint]
    message = bundle.message
    for key in named or keys:
        if key.verifies(bundle.signature, message):
            return Signer(key.id)
    if named:
        raise BadSignatureError(f"the signature of {named[0].id} does not match what it signs")
    raise UntrustedSignerError("it is signed with a key that the policy does not list")
