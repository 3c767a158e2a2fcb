"""`envbuild keygen`: generate a signing key."""

import json
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild.cli.signing import ask_password


def command(
    prefix: Annotated[
        str, typer.Argument(metavar="[PREFIX]", help="The path of the two files, without .key or .pub.")
    ] = "envbuild",
    encrypt: Annotated[
        bool, typer.Option("--encrypt", help="Protect the private key with a password, in cosign's format.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Generate a signing key: PREFIX.key, which stays secret, and PREFIX.pub, which policies name.

    Prints the key's signer id. With `--encrypt`, the password is taken from ENVBUILD_KEY_PASSWORD, or else asked for.

    ```
    envbuild keygen team
    ```
    """
    pair = envbuild.keygen(prefix, encrypt=encrypt, ask_password=ask_password)
    if as_json:
        output.document({"signer": pair.signer_id, "private": str(pair.private), "public": str(pair.public)})
    else:
        output.line(pair.signer_id)
    quoted_name = json.dumps(pair.public.name, ensure_ascii=False)  # JSON's quoting is also valid in TOML.
    output.say(
        f"Wrote {pair.private} and {pair.public}. A policy beside the public key trusts it with\n"
        f"[[signers]]\nkey = {quoted_name}"
    )
    output.next_step(f"envbuild sign --key {pair.private}")
