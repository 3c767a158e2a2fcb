"""`envbuild images`: list the images in the store, or drop a name."""

from dataclasses import asdict
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild.display import format_size, short_digest

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def command(
    forget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Drop this name, so that `gc` may remove its image, or unbind this oci:// tag."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the images in the store.

    The SIGNATURES column counts an image's attestations, trusted or not. `envbuild verify` checks them.

    ```
    envbuild images --forget analyst && envbuild gc
    ```
    """
    for name in forget or ():
        envbuild.forget_name(name)
    images = envbuild.list_images()
    if as_json:
        output.document([asdict(image) | {"added": image.added.strftime(_TIME_FORMAT)} for image in images])
    elif images:
        output.table(("name", "digest", "size", "signatures", "added", "origin"), map(_row, images))
    else:
        output.say("The store has no images.")
        output.next_step("envbuild init && envbuild lock && envbuild sign")


def _row(image: "envbuild.StoredImage") -> list[str]:
    return [
        image.name or "-",
        short_digest(image.digest),
        format_size(image.size),
        str(len(image.signers)),
        image.added.strftime(_TIME_FORMAT),
        image.origin or "-",
    ]
