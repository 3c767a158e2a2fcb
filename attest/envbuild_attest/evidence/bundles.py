"""Reading the Sigstore bundle format: a DSSE envelope, and the key hint or certificate of its signer.

Nothing here checks a signature. A bundle is untrusted input, so one that another verifier could read differently, such
as one with two signatures, is refused.
"""

import base64
from dataclasses import dataclass
from typing import Any

from envbuild_core.errors import MalformedError, UnsupportedFormatError
from envbuild_core.parsing.documents import member, parse_object

BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"

_TYPE_PREFIX = "application/vnd.dev.sigstore.bundle"
_KNOWN_TYPES = (BUNDLE_TYPE, *(f"{_TYPE_PREFIX}+json;version=0.{minor}" for minor in (1, 2, 3)))
_SIGNER_FIELDS = ("publicKey", "certificate", "x509CertificateChain")
_WHAT = "the bundle"


@dataclass(frozen=True)
class Bundle:
    """The contents of a bundle, none of which has been verified."""

    payload_type: str
    payload: bytes
    signature: bytes
    hint: str | None
    """The `PublicKey.hint` of the key that the bundle claims to be signed with, if it names one."""
    certificate: bytes | None
    """The signing certificate in DER. It is None unless the bundle is keyless."""
    material: dict[str, Any]
    """The whole `verificationMaterial`, which for a keyless bundle includes log entries and timestamps."""

    @property
    def message(self) -> bytes:
        """The bytes that the signature must cover."""
        return signed_bytes(self.payload_type, self.payload)


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """Return DSSE's pre-authentication encoding of a payload and its type, which is what a signature covers."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)


def read_bundle(raw: bytes) -> Bundle:
    """Parse a bundle without checking its signature.

    Raises `UnsupportedFormatError` for a newer version of the format, and `MalformedError` for any other fault.
    """
    document = parse_object(raw, _WHAT)
    media_type = member(document, "mediaType", str, _WHAT)
    if media_type not in _KNOWN_TYPES:
        if media_type.startswith(f"{_TYPE_PREFIX}.v"):
            raise UnsupportedFormatError(f"{_WHAT} has the newer format {media_type[:100]!r}", hint="upgrade envbuild")
        raise MalformedError(f"{_WHAT} is not a Sigstore bundle")
    envelope = member(document, "dsseEnvelope", dict, _WHAT)
    signatures = member(envelope, "signatures", list, _WHAT)
    payload_type = member(envelope, "payloadType", str, _WHAT)
    material = member(document, "verificationMaterial", dict, _WHAT)
    signer_fields = [name for name in _SIGNER_FIELDS if name in material]
    if len(signatures) != 1 or "messageSignature" in document or len(signer_fields) != 1:
        raise MalformedError(f"{_WHAT} must have exactly one signature and one signer")
    if not payload_type.isascii():
        raise MalformedError(f"{_WHAT} has no valid `payloadType`")
    payload = _base64_member(envelope, "payload")
    signature = _base64_member(signatures[0], "sig")
    if "publicKey" in material:
        hint = member(material, "publicKey", dict, _WHAT).get("hint")
        return Bundle(payload_type, payload, signature, hint if isinstance(hint, str) else None, None, material)
    if "certificate" in material:
        leaf = material["certificate"]
    else:
        # Older versions of the format hold a chain, which starts with the signing certificate.
        leaf = next(iter(member(material["x509CertificateChain"], "certificates", list, _WHAT)), None)
    return Bundle(payload_type, payload, signature, None, _base64_member(leaf, "rawBytes"), material)


def _base64_member(parent: object, key: str) -> bytes:
    try:
        return base64.b64decode(member(parent, key, str, _WHAT), validate=True)
    except ValueError:
        raise MalformedError(f"{_WHAT} has no valid `{key}`") from None
