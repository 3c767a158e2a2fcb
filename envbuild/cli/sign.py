"""`envbuild sign`: build, scan and sign the image of each spec."""

from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, SpecPath
from envbuild.cli.signing import IdentityToken, Key, Keyless, TrustConfig, ask_password, say_signed


def command(
    spec: SpecPath = None,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    trust_config: TrustConfig = None,
    trust_cache: Annotated[
        bool, typer.Option("--trust-cache", help="Allow outputs from Nix's binary caches. The provenance records this.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Also export the image to this folder. With several specs, each goes to DIR/NAME."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build an image if necessary, scan it, and sign its provenance and SBOM.

    Prints the image's digest. If you name no key, the signer is the CI job's identity, or else this host's own key,
    which is generated on first use.

    ```
    envbuild lock && envbuild sign
    envbuild sign envs/analyst.toml --key team.key --out dist/analyst
    ```
    """

    def show(image: "envbuild.SignedImage") -> None:
        say_signed(image)
        if not as_json:
            output.line(image.digest)

    images = envbuild.sign_all(
        envbuild.find_specs(spec),
        key=key,
        keyless=keyless,
        identity_token=identity_token,
        trust_config=trust_config,
        trust_cache=trust_cache,
        out=out,
        ask_password=ask_password,
        on_signed=show,
    )
    if as_json:
        output.document([image.to_json() for image in images])
    last = images[-1]
    output.next_step(f"envbuild {'verify' if last.warnings else 'run'} {last.name}")
