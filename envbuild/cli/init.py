"""`envbuild init`: write a project's first spec."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's folder.")] = Path(),
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The image's name. By default the folder's name.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a first envbuild.toml, based on the dependency files in a project's folder.

    It looks for the locks of uv, Poetry, PDM, Pipenv, npm, pnpm, Yarn and Bun, and for pyproject.toml, requirements
    files, package.json, environment.yml, go.mod, Cargo.toml and pom.xml. It says what it chose, what it left out, and
    how to run the tests. It never replaces an existing spec.

    ```
    envbuild init && envbuild lock && envbuild sign
    ```
    """
    spec = envbuild.init(folder, name=name)
    if as_json:
        output.document(asdict(spec) | {"path": str(spec.path)})
    else:
        sources = f", with the packages of {' and '.join(spec.sources)}" if spec.sources else ""
        output.line(f"{spec.path} written: {spec.name}{sources}")
        for note in spec.notes:
            output.line(f"  {note}")
        for test_command in spec.test_commands:
            output.line(f"to run the tests: envbuild run --workspace . -- {test_command}")
    change_folder = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    output.next_step(f"{change_folder}envbuild lock && envbuild sign")
