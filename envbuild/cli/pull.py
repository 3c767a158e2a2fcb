"""`envbuild pull`: fetch an image from an OCI registry."""

from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json


def command(
    source: Annotated[str, typer.Argument(metavar="oci://…", help="oci://registry/repository, with :tag or @digest")],
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Store the image under this name instead of its own.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fetch an image and its attestations from an OCI registry.

    Prints the image's digest. Pulling again refreshes the attestations. No signature is checked now, since the image
    is verified before each boot.

    ```
    envbuild pull oci://registry.example.com/envs/analyst:v1
    ```
    """
    pulled = envbuild.pull(source, name=name)
    if as_json:
        output.document({"image": pulled.digest, "name": pulled.name})
    else:
        output.line(pulled.digest)
    output.next_step(f"envbuild run {pulled.name or pulled.digest}")
