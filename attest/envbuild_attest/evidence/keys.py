"""Public keys. Reading a usual one imports no cryptography, so that loading a policy stays cheap."""

import base64
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envbuild_core.errors import InputError
from envbuild_core.text import read_text

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

KEY_KINDS = "ECDSA on P-256, P-384 or P-521, Ed25519, or RSA of 2048 bits or more"

_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----([A-Za-z0-9+/=\s]*)-----END PUBLIC KEY-----")
_CANONICAL_P256 = re.compile(r"3059301306072a8648ce3d020106082a8648ce3d03010703420004[0-9a-f]{128}")


@dataclass(frozen=True)
class PublicKey:
    der: bytes
    """Its SubjectPublicKeyInfo in the one canonical encoding, so that a key written in two ways is one signer."""

    @classmethod
    def of(cls, key: "PublicKeyTypes") -> "PublicKey":
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        return cls(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))

    @property
    def id(self) -> str:
        return "key-" + hashlib.sha256(self.der).hexdigest()[:32]

    @property
    def hint(self) -> str:
        """How a Sigstore bundle names this key."""
        return base64.b64encode(hashlib.sha256(self.der).digest()).decode()

    @property
    def pem(self) -> bytes:
        body = base64.b64encode(self.der)
        lines = [body[start : start + 64] for start in range(0, len(body), 64)]
        return b"\n".join([b"-----BEGIN PUBLIC KEY-----", *lines, b"-----END PUBLIC KEY-----", b""])

    def verifies(self, signature: bytes, message: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_der_public_key

        with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
            key: Any = load_der_public_key(self.der)
            if (scheme := signature_scheme(key)) is not None:
                key.verify(signature, message, *scheme)
                return True
        return False


def signature_scheme(key: "PublicKeyTypes") -> tuple[Any, ...] | None:
    """What `sign` and `verify` take after the message, by Sigstore's defaults. None for a kind of key not in use."""
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

    curves = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in curves:
        return (ec.ECDSA(curves[key.curve.name]),)
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        return padding.PKCS1v15(), hashes.SHA256()
    return () if isinstance(key, ed25519.Ed25519PublicKey) else None


def load_public_key(path: Path) -> PublicKey:
    return parse_public_key(read_text(path), path)


def parse_public_key(text: str, path: Path) -> PublicKey:
    """The one public key in `text`, which was read from `path`."""
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{path} is a private key", hint="name its public half, the .pub file")
    blocks = _PEM.findall(text)
    if len(blocks) > 1:
        raise InputError(f"{path} holds {len(blocks)} public keys", hint="give each key a file of its own")
    with suppress(ValueError):
        if blocks and (key := _canonical(base64.b64decode(blocks[0]))):
            return key
    raise InputError(f"{path} is not a public key that envbuild can use", hint=f"it must be PEM, and {KEY_KINDS}")


def _canonical(der: bytes) -> PublicKey | None:
    if _CANONICAL_P256.fullmatch(der.hex()):
        return PublicKey(der)

    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(der)
    except UnsupportedAlgorithm:
        return None
    return None if signature_scheme(key) is None else PublicKey.of(key)
