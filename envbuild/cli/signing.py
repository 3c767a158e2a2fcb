"""The options that the commands which use a private key share."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

Key = Annotated[
    str | None,
    typer.Option(
        "--key", metavar="FILE", help="A PEM or cosign private key, or env://NAME. By default the one in ENVBUILD_KEY."
    ),
]
Keyless = Annotated[
    bool, typer.Option("--keyless", help="Sign with Sigstore: as the CI job, or else after signing in with a browser.")
]
IdentityToken = Annotated[
    str | None,
    typer.Option("--identity-token", metavar="TOKEN", help="Sign keyless with this OpenID token, or a file of it."),
]
TrustConfig = Annotated[
    Path | None,
    typer.Option("--trust-config", metavar="FILE", help="Sign keyless with the private Sigstore that this describes."),
]


def ask_password(prompt: str) -> str | None:
    """None when there is no terminal to ask on."""
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    try:
        return getpass.getpass(f"{prompt}: ")
    except EOFError:
        return None
