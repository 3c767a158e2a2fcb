from pathlib import Path
from typing import Annotated

import typer

from envbuild._images.sign import sign_specs
from envbuild.cli import output
from envbuild.cli.options import Json, SpecPath
from envbuild.cli.signing import IdentityToken, Key, Keyless, TrustConfig, ask_password
from envbuild_attest.admission.judge.signers import describe_signer
from envbuild_attest.signing.choice import SigningOptions
from envbuild_builder.spec.loading import find_specs


def command(
    spec: SpecPath = None,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    trust_config: TrustConfig = None,
    trust_cache: Annotated[
        bool, typer.Option("--trust-cache", help="Take built outputs from Nix's binary caches. The provenance says so.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also export the image here; several go to DIR/NAME.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Build an image if need be, scan it, and sign its provenance and SBOM.

    Prints the image digest. With no key named, the CI system's identity signs, or else this host's own key, which is
    made on first use.

    ```
    envbuild lock && envbuild sign
    envbuild sign envs/analyst.toml --key team.key --out dist/analyst
    ```
    """
    options = SigningOptions(key, keyless, identity_token, trust_config, ask_password)
    images = []
    for image in sign_specs(find_specs(spec), options, trust_cache=trust_cache, out=out):
        images.append(image)
        output.say(f"Signed {image.name} as {describe_signer(image.signer)}")
        if not as_json:
            output.line(image.digest)
    if as_json:
        output.document([image.to_json() for image in images])
    output.next_step(f"envbuild {'verify' if images[-1].warnings else 'run'} {images[-1].name}")
