"""`envbuild resign`: add a signature to an image without rebuilding it."""

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, PolicyFile, Ref
from envbuild.cli.signing import IdentityToken, Key, Keyless, TrustConfig, ask_password, say_signed


def command(
    ref: Ref = envbuild.DEFAULT_REF,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    trust_config: TrustConfig = None,
    policy: PolicyFile = None,
    as_json: Json = False,
) -> None:
    """Add a signature to an image that the policy admits, keeping its provenance.

    Use this to rotate a key without Nix or a rebuild. An exported folder gets the new signature at once, and a registry
    gets it with the next `push`.

    ```
    envbuild resign analyst --key new.key
    ```
    """
    image = envbuild.resign(
        ref,
        key=key,
        keyless=keyless,
        identity_token=identity_token,
        trust_config=trust_config,
        policy=policy,
        ask_password=ask_password,
    )
    say_signed(image)
    if as_json:
        output.document(image.to_json())
    else:
        output.line(image.digest)
    if ref.startswith("oci://"):
        output.next_step(f"envbuild push {image.digest} {ref}")
