"""`envbuild init`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_builder.spec.starter import write_starter
from envbuild_core import progress


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's folder.")] = Path(),
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The image's name, by default the folder's.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a first envbuild.toml from what a project's folder holds.

    It finds uv.lock, pylock.toml, pyproject.toml, requirements files, package-lock.json and package.json, and it
    never replaces a spec.

    ```
    envbuild init && envbuild lock && envbuild sign
    ```
    """
    starter = write_starter(folder, name)
    for file in starter.unread:
        progress.warn(f"the pins in {file} are not kept; export them as requirements.txt or package-lock.json")
    if json:
        output.document(asdict(starter) | {"path": str(starter.path)})
    else:
        sources = f", with the packages of {' and '.join(starter.sources)}" if starter.sources else ""
        output.line(f"{starter.path} written: {starter.name}{sources}")
    move = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    output.next_step(f"{move}envbuild lock && envbuild sign")
