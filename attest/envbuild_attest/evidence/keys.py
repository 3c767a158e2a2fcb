"""Reading public keys, and checking signatures with them.

The cryptography library is slow to import, so it is imported only where it is needed. Reading a P-256 key, the kind
that envbuild and cosign generate, does not need it, which keeps loading a policy cheap.
"""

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
# A SubjectPublicKeyInfo in hex: the fixed header of a P-256 key with an uncompressed point, then the two coordinates.
_CANONICAL_P256 = re.compile(r"3059301306072a8648ce3d020106082a8648ce3d03010703420004[0-9a-f]{128}")


@dataclass(frozen=True)
class PublicKey:
    """A public key that a signature can be checked with."""

    der: bytes
    """The SubjectPublicKeyInfo in its canonical encoding, so that a key written in two ways is still one signer."""

    @classmethod
    def of(cls, key: "PublicKeyTypes") -> "PublicKey":
        """Convert a key object of the cryptography library."""
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        return cls(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))

    @property
    def id(self) -> str:
        """The key's signer id, which verdicts show and a policy can revoke."""
        return "key-" + hashlib.sha256(self.der).hexdigest()[:32]

    @property
    def hint(self) -> str:
        """The name that a Sigstore bundle gives this key: its SHA-256 digest in base64."""
        return base64.b64encode(hashlib.sha256(self.der).digest()).decode()

    @property
    def pem(self) -> bytes:
        """The key as the contents of a `.pub` file."""
        body = base64.b64encode(self.der)
        lines = [body[start : start + 64] for start in range(0, len(body), 64)]
        return b"\n".join([b"-----BEGIN PUBLIC KEY-----", *lines, b"-----END PUBLIC KEY-----", b""])

    def verifies(self, signature: bytes, message: bytes) -> bool:
        """Return whether `signature` is this key's signature of `message`. An unusable key verifies nothing."""
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives.serialization import load_der_public_key

        with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
            key: Any = load_der_public_key(self.der)
            scheme = signature_scheme(key)
            if scheme is not None:
                key.verify(signature, message, *scheme)
                return True
        return False


def signature_scheme(key: "PublicKeyTypes") -> tuple[Any, ...] | None:
    """Return the arguments that follow the message in cryptography's `sign` and `verify` for this kind of key.

    They select Sigstore's default hash and padding. The result is None for a kind of key that envbuild does not accept.
    It is an empty tuple for Ed25519, so compare it with None instead of testing its truth.
    """
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

    curves = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in curves:
        return (ec.ECDSA(curves[key.curve.name]),)
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        return padding.PKCS1v15(), hashes.SHA256()
    if isinstance(key, ed25519.Ed25519PublicKey):
        return ()
    return None


def load_public_key(path: Path) -> PublicKey:
    """Read the one public key in a PEM file, or raise `InputError`."""
    return parse_public_key(read_text(path), path)


def parse_public_key(text: str, path: Path) -> PublicKey:
    """Return the one PEM public key in `text`, or raise `InputError`. `path` names the file in error messages."""
    if "PRIVATE KEY-----" in text:
        raise InputError(f"{path} is a private key", hint="name its public half, the .pub file")
    blocks = _PEM.findall(text)
    if len(blocks) > 1:
        raise InputError(f"{path} holds {len(blocks)} public keys", hint="give each key a file of its own")
    if blocks:
        with suppress(ValueError):
            key = _canonical_key(base64.b64decode(blocks[0]))
            if key is not None:
                return key
    raise InputError(f"{path} is not a public key that envbuild can use", hint=f"it must be PEM, and {KEY_KINDS}")


def _canonical_key(der: bytes) -> PublicKey | None:
    """Return the key in its canonical encoding, or None if envbuild does not accept its kind."""
    if _CANONICAL_P256.fullmatch(der.hex()):
        return PublicKey(der)

    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        key = load_der_public_key(der)
    except UnsupportedAlgorithm:
        return None
    return None if signature_scheme(key) is None else PublicKey.of(key)
