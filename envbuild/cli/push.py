"""`envbuild push`: send an image to an OCI registry."""

from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, Ref


def command(
    ref: Ref,
    target: Annotated[str, typer.Argument(metavar="oci://…", help="oci://registry/repository:tag")],
    as_json: Json = False,
) -> None:
    """Push an image and its attestations to an OCI registry.

    Prints a reference to the image by its digest. It uses the credentials that `docker login` saved.

    ```
    envbuild push analyst oci://registry.example.com/envs/analyst:v1
    ```
    """
    pushed = envbuild.push(ref, target)
    if as_json:
        output.document(
            {"image": pushed.digest, "reference": pushed.reference, "uploaded_bytes": pushed.uploaded_bytes}
        )
    else:
        output.line(pushed.reference)
    output.next_step(f"envbuild pull {target}")
