"""Generating a key pair for signing images."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.signing.private_keys import (
    PASSWORD_VARIABLES,
    PrivateKey,
    password_from_environment,
    write_key_pair,
)
from envbuild_core.errors import InputError


@dataclass(frozen=True)
class KeyPair:
    """The two files that `keygen` wrote."""

    signer_id: str
    """The id under which this key's signatures appear in verdicts and in the audit log."""
    private: Path
    """The file to sign with, which must stay secret."""
    public: Path
    """The file that a policy names in order to trust this key."""


def keygen(
    prefix: str | os.PathLike[str] = "envbuild",
    *,
    encrypt: bool = False,
    ask_password: Callable[[str], str | None] | None = None,
) -> KeyPair:
    """Generate a signing key, and write it to `PREFIX.key` and `PREFIX.pub`. Neither file may exist yet.

    With `encrypt`, the private key is protected by a password, in cosign's format. The password is taken from
    ENVBUILD_KEY_PASSWORD or COSIGN_PASSWORD. If neither is set, `ask_password` is called with a prompt, and then once
    more to confirm.
    """
    prefix = os.fspath(prefix)
    if not os.path.basename(prefix).strip("."):
        raise InputError(f"{prefix!r} names no file", hint="give a prefix such as `team` or `keys/team`")
    private, public = Path(f"{prefix}.key"), Path(f"{prefix}.pub")
    for path in (private, public):
        if os.path.lexists(path):
            raise InputError(f"{path} already exists", hint="choose another prefix, or move the old key away")
    key = PrivateKey.generate()
    write_key_pair(key, private, public, _new_password(ask_password) if encrypt else None)
    return KeyPair(key.public.id, private, public)


def _new_password(ask_password: Callable[[str], str | None] | None) -> str:
    password = password_from_environment()
    if password is None and ask_password is not None:
        password = ask_password("Password")
        if password and password != ask_password("Once more"):
            raise InputError("the two passwords differ")
    if not password:
        raise InputError("--encrypt needs a password", hint=f"type one, or put it in {PASSWORD_VARIABLES[0]}")
    return password
