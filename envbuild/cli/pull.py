from typing import Annotated

import typer

from envbuild._images.registry import pull
from envbuild.cli import output
from envbuild.cli.options import Json


def command(
    source: Annotated[str, typer.Argument(metavar="oci://…", help="oci://registry/repository, with :tag or @digest")],
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Its name in the store. By default the image's own.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fetch an image and its attestations from an OCI registry, or refresh them.

    Prints the image digest. Pulling trusts nothing: admission checks the image before each boot.

    ```
    envbuild pull oci://registry.example.com/envs/analyst:v1
    ```
    """
    pulled = pull(source, name=name)
    if as_json:
        output.document({"image": pulled.digest, "name": pulled.name})
    else:
        output.line(pulled.digest)
    output.next_step(f"envbuild run {pulled.name or pulled.digest}")
