from envbuild._images.refs import DEFAULT_REF
from envbuild._images.sign import resign_image
from envbuild.cli import output
from envbuild.cli.options import Json, PolicyFile, Ref
from envbuild.cli.signing import IdentityToken, Key, Keyless, TrustConfig, ask_password
from envbuild_attest.admission.judge.signers import describe_signer
from envbuild_attest.signing.choice import SigningOptions


def command(
    ref: Ref = DEFAULT_REF,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    trust_config: TrustConfig = None,
    policy: PolicyFile = None,
    as_json: Json = False,
) -> None:
    """Add a signature to an image that is admitted today, keeping its provenance.

    This rotates a key without Nix or a rebuild. An exported folder gets the signature in place; a registry gets it
    with the next `push`.

    ```
    envbuild resign analyst --key new.key
    ```
    """
    image = resign_image(ref, SigningOptions(key, keyless, identity_token, trust_config, ask_password), policy)
    output.say(f"Signed {image.name} as {describe_signer(image.signer)}")
    if as_json:
        output.document(image.to_json())
    else:
        output.line(image.digest)
    if ref.startswith("oci://"):
        output.next_step(f"envbuild push {image.digest} {ref}")
