"""`envbuild export`: write an image to a folder."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, Ref


def command(
    ref: Ref,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    sources: Annotated[
        bool, typer.Option("--sources", help="Add the spec, local files and every download, for an offline rebuild.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write an image and its attestations to a folder.

    ```
    envbuild export analyst ./exported --sources
    ```
    """
    exported = envbuild.export(ref, folder, sources=sources)
    if as_json:
        output.document({"image": exported.digest, "folder": str(exported.folder)})
        return
    output.line(exported.digest)
    folder_ref = str(folder) if "/" in str(folder) else f"./{folder}"  # Without a slash it would be a store name.
    output.next_step(shlex.join(["envbuild", "verify", folder_ref]))
