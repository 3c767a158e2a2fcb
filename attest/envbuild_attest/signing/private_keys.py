"""Reading, writing and signing with private keys.

A key comes from a file or an environment variable. It is PEM, plain or encrypted, or it is in cosign's encrypted
format: a PKCS #8 key in a NaCl secret box, whose own key is derived from the password with scrypt.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from envbuild_attest.evidence.bundles import signed_bytes
from envbuild_attest.evidence.keys import KEY_KINDS, PublicKey, signature_scheme
from envbuild_attest.evidence.statements import PAYLOAD_TYPE
from envbuild_attest.signing.bundles import key_bundle
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.files import write_atomic
from envbuild_core.text import read_text

FROM_ENVIRONMENT = "env://"
PASSWORD_VARIABLES = ("ENVBUILD_KEY_PASSWORD", "COSIGN_PASSWORD")

_COSIGN_PEM = re.compile(r"-----BEGIN ENCRYPTED (?:SIGSTORE|COSIGN) PRIVATE KEY-----([^-]*)-----END")
_SCRYPT_COST = {"N": 65536, "r": 8, "p": 1}


@dataclass(frozen=True)
class PrivateKey:
    """A private key that envbuild can sign with. Its `repr` leaves the secret out."""

    secret: PrivateKeyTypes = field(repr=False)

    @classmethod
    def generate(cls) -> "PrivateKey":
        """Return a new ECDSA key on the curve P-256, which is also what cosign generates."""
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @property
    def public(self) -> PublicKey:
        """The public half of the key, which a policy lists in order to trust it."""
        return PublicKey.of(self.secret.public_key())

    def bundle(self, payload: bytes, payload_type: str = PAYLOAD_TYPE) -> bytes:
        """Sign `payload`, and return it with the signature as a Sigstore bundle."""
        secret: Any = self.secret
        scheme = signature_scheme(secret.public_key()) or ()
        signature = secret.sign(signed_bytes(payload_type, payload), *scheme)
        return key_bundle(self.public, payload_type, payload, signature)

    def pem(self, password: str | None = None) -> bytes:
        """Return the contents of a `.key` file: plain PKCS #8, or cosign's encrypted format if there is a password."""
        encoding = serialization.Encoding.PEM if password is None else serialization.Encoding.DER
        plain = self.secret.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return plain if password is None else _encrypt_cosign_key(plain, password)


def password_from_environment() -> str | None:
    """Return the value of the first of `PASSWORD_VARIABLES` that is set, even if it is empty, or else None."""
    return next((os.environ[name] for name in PASSWORD_VARIABLES if name in os.environ), None)


def load_private_key(source: str, ask: Callable[[str], str | None] | None = None) -> PrivateKey:
    """Load the key that `source` names, which is a file or `env://NAME`, or raise `InputError`.

    If the key is encrypted and no variable holds its password, `ask` is called with a prompt. With no password at all,
    the empty one is tried, because cosign encrypts a key even when its password is empty. No error message includes the
    key.
    """
    text = _read_key_text(source)
    if "PRIVATE KEY-----" not in text:
        if "PUBLIC KEY-----" in text:
            raise InputError(f"{source} is a public key", hint="name its private half, the .key file")
        raise InputError(f"{source} is not a PEM private key", hint="`envbuild keygen` makes one")
    if "ENCRYPTED" not in text:
        return _parse_key(text, None, source)
    password = password_from_environment()
    if password is None and ask:
        password = ask(f"Password for {source}")
    try:
        return _parse_key(text, password or "", source)
    except _WrongPasswordError:
        problem = "is encrypted" if password is None else "does not open with this password"
        raise InputError(f"{source} {problem}", hint=f"put its password in {PASSWORD_VARIABLES[0]}") from None


def write_key_pair(key: PrivateKey, private: Path, public: Path, password: str | None = None) -> None:
    """Write the two halves of a key, or raise `InputError` if the file `private` already exists.

    The private half is written last, so that once it exists the pair is complete. Only its owner can read it.
    """
    if os.path.lexists(private):
        raise InputError(f"{private} already exists", hint="choose another name, or move the old key away")
    write_atomic(public, key.public.pem)
    write_atomic(private, key.pem(password), 0o600)


class _WrongPasswordError(Exception):
    """An encrypted key did not open. `load_private_key` turns this into a message for the user."""


def _read_key_text(source: str) -> str:
    if "-----BEGIN" in source:
        raise InputError("the key itself was given in place of its name", hint="name a file, or env://VARIABLE")
    if not source.startswith(FROM_ENVIRONMENT):
        return read_text(Path(source).expanduser())
    name = source.removeprefix(FROM_ENVIRONMENT)
    if not os.environ.get(name, "").strip():
        raise InputError(f"the variable {name} is empty or not set", hint="put the text of the private key in it")
    return os.environ[name].replace("\\n", "\n")  # Some CI systems can hold only one line in a secret.


def _parse_key(text: str, password: str | None, source: str) -> PrivateKey:
    """Parse a key in any of the accepted formats. `password` is None if the key is not encrypted."""
    try:
        if encrypted := _COSIGN_PEM.search(text):
            secret = serialization.load_der_private_key(_decrypt_cosign_key(encrypted[1], password or ""), None)
        elif password is None:
            secret = serialization.load_pem_private_key(text.encode(), None)
        else:
            try:
                secret = serialization.load_pem_private_key(text.encode(), os.fsencode(password))
            except (ValueError, TypeError):
                raise _WrongPasswordError from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, UnsupportedAlgorithm):
        raise InputError(f"{source} is damaged, or not a PEM or cosign private key") from None
    if signature_scheme(secret.public_key()) is None:
        raise InputError(f"{source} is a kind of key that envbuild does not sign with", hint=f"use {KEY_KINDS}")
    return PrivateKey(secret)


def _secret_box(password: str, salt: bytes, cost: dict[str, int]) -> SecretBox:
    """Derive the cipher of cosign's format from a password.

    The scrypt parameters in `cost` may come from a key's file, so the memory and work that they ask for are limited.
    """
    n, r, p = cost["N"], cost["r"], cost["p"]
    if 128 * n * r * p > limits.MAX_SCRYPT_BYTES:
        raise ValueError("the key derivation is over the limit")
    memory = 2 * limits.MAX_SCRYPT_BYTES
    return SecretBox(hashlib.scrypt(os.fsencode(password), salt=salt, n=n, r=r, p=p, maxmem=memory, dklen=32))


def _decrypt_cosign_key(body: str, password: str) -> bytes:
    """Return the PKCS #8 key, in DER, from the base64 between the PEM markers of a cosign key."""
    document = json.loads(base64.b64decode(body))
    kdf, cipher = document["kdf"], document["cipher"]
    if (kdf["name"], cipher["name"]) != ("scrypt", "nacl/secretbox"):
        raise ValueError("unknown encryption")
    box = _secret_box(
        password, base64.b64decode(kdf["salt"]), {name: int(kdf["params"][name]) for name in _SCRYPT_COST}
    )
    try:
        return box.decrypt(base64.b64decode(document["ciphertext"]), base64.b64decode(cipher["nonce"]))
    except CryptoError:
        raise _WrongPasswordError from None


def _encrypt_cosign_key(der: bytes, password: str) -> bytes:
    """Return a PKCS #8 key as the contents of a file in cosign's encrypted format."""
    salt = os.urandom(32)
    encrypted = _secret_box(password, salt, _SCRYPT_COST).encrypt(der)
    document = {
        "kdf": {"name": "scrypt", "params": _SCRYPT_COST, "salt": base64.b64encode(salt).decode()},
        "cipher": {"name": "nacl/secretbox", "nonce": base64.b64encode(encrypted.nonce).decode()},
        "ciphertext": base64.b64encode(encrypted.ciphertext).decode(),
    }
    label = b"ENCRYPTED SIGSTORE PRIVATE KEY"
    body = base64.encodebytes(json.dumps(document).encode())
    return b"-----BEGIN %s-----\n%s-----END %s-----\n" % (label, body, label)
