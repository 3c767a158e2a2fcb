import json
import os
from pathlib import Path
from typing import Annotated

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild.cli.signing import ask_password
from envbuild_attest.signing.private_keys import (
    PASSWORD_VARIABLES,
    PrivateKey,
    password_from_environment,
    write_key_pair,
)
from envbuild_core.errors import InputError


def command(
    prefix: Annotated[str, typer.Argument(metavar="[PREFIX]", help="Where the two files go.")] = "envbuild",
    encrypt: Annotated[
        bool, typer.Option("--encrypt", help="Protect the private key with a password, in cosign's format.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a signing key: PREFIX.key, which stays secret, and PREFIX.pub, for policies.

    Prints the signer id. The password for `--encrypt` is asked for, or taken from ENVBUILD_KEY_PASSWORD.

    ```
    envbuild keygen team
    ```
    """
    if not os.path.basename(prefix).strip("."):
        raise InputError(f"{prefix!r} names no file", hint="give a prefix such as `team` or `keys/team`")
    private, public = Path(f"{prefix}.key"), Path(f"{prefix}.pub")
    if taken := next((path for path in (private, public) if os.path.lexists(path)), None):
        raise InputError(f"{taken} already exists", hint="choose another prefix, or move the old key away")
    key = PrivateKey.generate()
    write_key_pair(key, private, public, _new_password() if encrypt else None)
    if as_json:
        output.document({"signer": key.public.id, "private": str(private), "public": str(public)})
    else:
        output.line(key.public.id)
    name = json.dumps(public.name, ensure_ascii=False)
    output.say(
        f"Wrote {private} and {public}. A policy beside the public key trusts it with\n[[signers]]\nkey = {name}"
    )
    output.next_step(f"envbuild sign --key {private}")


def _new_password() -> str:
    password = password_from_environment()
    if password is None and (password := ask_password("Password")) and password != ask_password("Once more"):
        raise InputError("the two passwords differ")
    if not password:
        raise InputError("--encrypt needs a password", hint=f"type one, or put it in {PASSWORD_VARIABLES[0]}")
    return password
