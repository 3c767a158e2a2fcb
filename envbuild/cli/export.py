import shlex
from pathlib import Path
from typing import Annotated

import typer

from envbuild._images.export import export
from envbuild._images.refs import locate
from envbuild.cli import output
from envbuild.cli.options import Json, Ref
from envbuild_core.home import Home


def command(
    ref: Ref,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")],
    sources: Annotated[
        bool, typer.Option("--sources", help="Add the spec, local files and every download, to rebuild offline.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write an image and its attestations to a folder.

    ```
    envbuild export analyst ./exported --sources
    ```
    """
    home = Home.current()
    add_sources = None
    if sources:
        from envbuild._images.build import export_sources

        add_sources = export_sources
    digest = export(locate(ref, home), folder, home, sources=add_sources)
    if as_json:
        output.document({"image": digest, "folder": str(folder.resolve())})
    else:
        output.line(digest)
        output.next_step(shlex.join(["envbuild", "verify", str(folder) if "/" in str(folder) else f"./{folder}"]))
