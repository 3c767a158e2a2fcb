from envbuild._images.refs import DEFAULT_REF, parse_ref
from envbuild._images.sbom import signed_sbom
from envbuild.cli.components import Format, print_sbom
from envbuild.cli.options import Json, PolicyFile, Ref
from envbuild_attest.policy.model import load_policy
from envbuild_core.home import Home


def command(ref: Ref = DEFAULT_REF, format_: Format = None, policy: PolicyFile = None, as_json: Json = False) -> None:
    """Print an image's signed SBOM: a table on a terminal, CycloneDX JSON elsewhere.

    This checks the signature, and checks the SBOM against the image. `envbuild verify` also applies the policy's rules.

    ```
    envbuild sbom analyst > analyst.cdx.json
    ```
    """
    home = Home.current()
    print_sbom(signed_sbom(parse_ref(ref).locate(home), load_policy(policy, home), home), format_, as_json)
