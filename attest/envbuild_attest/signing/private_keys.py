"""Private keys: PEM, plain or encrypted, and cosign's encrypted format, from a file or the environment."""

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

from envbuild_attest.evidence.bundles import key_bundle, signed_bytes
from envbuild_attest.evidence.keys import KEY_KINDS, PublicKey, signature_scheme
from envbuild_attest.evidence.statements import PAYLOAD_TYPE
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.files import write_atomic
from envbuild_core.text import read_text

FROM_ENVIRONMENT = "env://"
PASSWORD_VARIABLES = ("ENVBUILD_KEY_PASSWORD", "COSIGN_PASSWORD")

_COSIGN = re.compile(r"-----BEGIN ENCRYPTED (?:SIGSTORE|COSIGN) PRIVATE KEY-----([^-]*)-----END")
_SCRYPT = {"N": 65536, "r": 8, "p": 1}


@dataclass(frozen=True)
class PrivateKey:
    secret: PrivateKeyTypes = field(repr=False)

    @classmethod
    def generate(cls) -> "PrivateKey":
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @property
    def public(self) -> PublicKey:
        return PublicKey.of(self.secret.public_key())

    def bundle(self, payload: bytes, payload_type: str = PAYLOAD_TYPE) -> bytes:
        """A Sigstore bundle in which this key signs `payload`."""
        secret: Any = self.secret
        signature = secret.sign(signed_bytes(payload_type, payload), *signature_scheme(secret.public_key()) or ())
        return key_bundle(self.public, payload_type, payload, signature)

    def pem(self, password: str | None = None) -> bytes:
        """PKCS #8, or with a password cosign's encrypted format."""
        encoding = serialization.Encoding.PEM if password is None else serialization.Encoding.DER
        plain = self.secret.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return plain if password is None else _seal(plain, password)


def password_from_environment() -> str | None:
    return next((os.environ[name] for name in PASSWORD_VARIABLES if name in os.environ), None)


def load_private_key(source: str, ask: Callable[[str], str | None] | None = None) -> PrivateKey:
    """The key in the file `source`, or in the variable `env://NAME`. `ask` gets a password that no variable gives."""
    text = _read(source)
    if "PRIVATE KEY-----" not in text:
        public = "PUBLIC KEY-----" in text
        raise InputError(
            f"{source} is {'a public key' if public else 'not a PEM private key'}",
            hint="name its private half, the .key file" if public else "`envbuild keygen` makes one",
        )
    if "ENCRYPTED" not in text:
        return _decode(text, None, source)
    password = password_from_environment()
    if password is None and ask:
        password = ask(f"Password for {source}")
    try:
        return _decode(text, password or "", source)
    except _WrongPasswordError:
        problem = "is encrypted" if password is None else "does not open with this password"
        raise InputError(f"{source} {problem}", hint=f"put its password in {PASSWORD_VARIABLES[0]}") from None


def write_key_pair(key: PrivateKey, private: Path, public: Path, password: str | None = None) -> None:
    """The private half goes last, so that a pair is whole once it exists. An existing one is never replaced."""
    if os.path.lexists(private):
        raise InputError(f"{private} already exists", hint="choose another name, or move the old key away")
    write_atomic(public, key.public.pem)
    write_atomic(private, key.pem(password), 0o600)


class _WrongPasswordError(Exception):
    pass


def _read(source: str) -> str:
    if "-----BEGIN" in source:
        raise InputError("the key itself was given in place of its name", hint="name a file, or env://VARIABLE")
    if not source.startswith(FROM_ENVIRONMENT):
        return read_text(Path(source).expanduser())
    name = source.removeprefix(FROM_ENVIRONMENT)
    if not os.environ.get(name, "").strip():
        raise InputError(f"the variable {name} is empty or not set", hint="put the text of the private key in it")
    return os.environ[name].replace("\\n", "\n")  # some CI systems hold a secret on one line


def _decode(text: str, password: str | None, source: str) -> PrivateKey:
    try:
        if sealed := _COSIGN.search(text):
            secret = serialization.load_der_private_key(_unseal(sealed[1], password or ""), None)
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


def _box(password: str, salt: bytes, cost: dict[str, int]) -> SecretBox:
    if 128 * cost["N"] * cost["r"] * cost["p"] > limits.MAX_SCRYPT_BYTES:
        raise ValueError("the key derivation is over the limit")
    n, r, p = cost["N"], cost["r"], cost["p"]
    memory = 2 * limits.MAX_SCRYPT_BYTES
    return SecretBox(hashlib.scrypt(os.fsencode(password), salt=salt, n=n, r=r, p=p, maxmem=memory, dklen=32))


def _unseal(body: str, password: str) -> bytes:
    document = json.loads(base64.b64decode(body))
    kdf, cipher = document["kdf"], document["cipher"]
    if (kdf["name"], cipher["name"]) != ("scrypt", "nacl/secretbox"):
        raise ValueError("unknown encryption")
    box = _box(password, base64.b64decode(kdf["salt"]), {name: int(kdf["params"][name]) for name in _SCRYPT})
    try:
        return box.decrypt(base64.b64decode(document["ciphertext"]), base64.b64decode(cipher["nonce"]))
    except CryptoError:
        raise _WrongPasswordError from None


def _seal(der: bytes, password: str) -> bytes:
    salt = os.urandom(32)
    sealed = _box(password, salt, _SCRYPT).encrypt(der)
    document = {
        "kdf": {"name": "scrypt", "params": _SCRYPT, "salt": base64.b64encode(salt).decode()},
        "cipher": {"name": "nacl/secretbox", "nonce": base64.b64encode(sealed.nonce).decode()},
        "ciphertext": base64.b64encode(sealed.ciphertext).decode(),
    }
    label = b"ENCRYPTED SIGSTORE PRIVATE KEY"
    return b"-----BEGIN %s-----\n%s-----END %s-----\n" % (
        label,
        base64.encodebytes(json.dumps(document).encode()),
        label,
    )
