"""`envbuild sbom`: print an image's signed SBOM."""

import envbuild
from envbuild.cli.components import Format, print_sbom, wants_table
from envbuild.cli.options import Json, PolicyFile, Ref


def command(
    ref: Ref = envbuild.DEFAULT_REF, format_: Format = None, policy: PolicyFile = None, as_json: Json = False
) -> None:
    """Print an image's signed SBOM, as a table on a terminal and as CycloneDX JSON elsewhere.

    This checks the signature, and compares the SBOM with the image. To also apply the policy's rules, use
    `envbuild verify`.

    ```
    envbuild sbom analyst > analyst.cdx.json
    ```
    """
    print_sbom(envbuild.sbom(ref, policy=policy), as_table=wants_table(format_, as_json))
