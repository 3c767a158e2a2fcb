"""The Sigstore bundle format: a DSSE envelope, and what identifies its signer. Nothing here checks a signature."""

import base64
from dataclasses import dataclass
from typing import Any

from envbuild_attest.evidence.keys import PublicKey
from envbuild_core.digests import canonical_json
from envbuild_core.errors import MalformedError, UnsupportedFormatError
from envbuild_core.parsing.documents import member, parse_object

BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"

_FAMILY = "application/vnd.dev.sigstore.bundle"
_KNOWN_TYPES = (BUNDLE_TYPE, *(f"{_FAMILY}+json;version=0.{minor}" for minor in (1, 2, 3)))
_SIGNER_FIELDS = ("publicKey", "certificate", "x509CertificateChain")
_WHAT = "the bundle"


@dataclass(frozen=True)
class Bundle:
    """What a bundle claims."""

    payload_type: str
    payload: bytes
    signature: bytes
    hint: str | None
    """The name that it gives its key, if it has one."""
    certificate: bytes | None
    """The signing certificate in DER, when it is keyless."""
    material: dict[str, Any]

    @property
    def message(self) -> bytes:
        return signed_bytes(self.payload_type, self.payload)


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding, which is what a signature covers."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)


def key_bundle(key: PublicKey, payload_type: str, payload: bytes, signature: bytes) -> bytes:
    return canonical_json(
        {
            "mediaType": BUNDLE_TYPE,
            "verificationMaterial": {"publicKey": {"hint": key.hint}},
            "dsseEnvelope": {
                "payloadType": payload_type,
                "payload": base64.b64encode(payload).decode(),
                "signatures": [{"sig": base64.b64encode(signature).decode()}],
            },
        }
    )


def read_bundle(raw: bytes) -> Bundle:
    document = parse_object(raw, _WHAT)
    if (kind := member(document, "mediaType", str, _WHAT)) not in _KNOWN_TYPES:
        if kind.startswith(f"{_FAMILY}.v"):
            raise UnsupportedFormatError(f"{_WHAT} has the newer format {kind[:100]!r}", hint="upgrade envbuild")
        raise MalformedError(f"{_WHAT} is not a Sigstore bundle")
    envelope = member(document, "dsseEnvelope", dict, _WHAT)
    signatures = member(envelope, "signatures", list, _WHAT)
    payload_type = member(envelope, "payloadType", str, _WHAT)
    material = member(document, "verificationMaterial", dict, _WHAT)
    if len(signatures) != 1 or "messageSignature" in document or sum(f in material for f in _SIGNER_FIELDS) != 1:
        raise MalformedError(f"{_WHAT} must have exactly one signature and one signer")
    if not payload_type.isascii():
        raise MalformedError(f"{_WHAT} has no valid `payloadType`")
    payload, signature = _binary(envelope, "payload"), _binary(signatures[0], "sig")
    if "publicKey" in material:
        hint = member(material, "publicKey", dict, _WHAT).get("hint")
        return Bundle(payload_type, payload, signature, hint if isinstance(hint, str) else None, None, material)
    if "certificate" in material:
        leaf = material["certificate"]
    else:
        leaf = next(iter(member(material["x509CertificateChain"], "certificates", list, _WHAT)), None)
    return Bundle(payload_type, payload, signature, None, _binary(leaf, "rawBytes"), material)


def _binary(parent: object, key: str) -> bytes:
    try:
        return base64.b64decode(member(parent, key, str, _WHAT), validate=True)
    except ValueError:
        raise MalformedError(f"{_WHAT} has no valid `{key}`") from None
