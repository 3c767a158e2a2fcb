"""`envbuild apply`: write a sandbox's changes into the folder that they came from."""

from dataclasses import asdict
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild.display import count

_REFUSED_STATUS = 3


def command(
    changes_id: Annotated[
        str, typer.Argument(metavar="ID", help="An id from `envbuild changes`, or its first characters.")
    ],
    include: Annotated[
        list[str] | None,
        typer.Option("--include", metavar="PATH", help="Also write this held-back file or folder. Can be repeated."),
    ] = None,
    skip_conflicts: Annotated[
        bool,
        typer.Option("--skip-conflicts", help="Skip files that have also changed on the host, and write the rest."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write saved changes back to their workspace.

    Files that tools on this host would run or obey automatically, such as hooks and CI workflows, are held back until
    you name them with `--include`.

    ```
    envbuild apply 3f9c
    envbuild apply 3f9c --include .github/workflows/ci.yml
    ```
    """
    changes = envbuild.find_changes(changes_id)
    workspace = changes.to_json()["workspace"]
    result = changes.apply(include or (), skip_conflicts=skip_conflicts)
    if as_json:
        output.document({"id": changes.id, "workspace": workspace, **asdict(result)})
    else:
        output.line(f"Applied {count(len(result.written), 'change')} to {workspace}")
    for notice in changes.unsaved:
        output.warn(notice)
    if changes.commits:
        output.next_step(f"envbuild changes {changes.id} --bundle FILE, for {count(changes.commits.count, 'commit')}")
    if result.refused:
        output.say(f"{count(len(result.refused), 'change')} broke a write-back rule and stayed out", "error", "red")
        raise typer.Exit(_REFUSED_STATUS)
