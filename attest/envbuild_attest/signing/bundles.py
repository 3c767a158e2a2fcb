"""Writing the Sigstore bundle for a signature made with a key. The sigstore library writes the keyless ones."""

import base64

from envbuild_attest.evidence.bundles import BUNDLE_TYPE
from envbuild_attest.evidence.keys import PublicKey
from envbuild_core.digests import canonical_json


def key_bundle(key: PublicKey, payload_type: str, payload: bytes, signature: bytes) -> bytes:
    """Return a bundle that holds `payload` and its `signature`, and names `key` as the signer."""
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
