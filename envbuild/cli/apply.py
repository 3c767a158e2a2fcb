"""`envbuild apply`: write a sandbox's changes into the folder that they came from."""

from dataclasses import asdict
from typing import Annotated

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_core.home import Home
from envbuild_core.text import count

REFUSED = 3


def command(
    changes_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `envbuild changes`, or its start.")],
    include: Annotated[
        list[str] | None,
        typer.Option("--include", metavar="PATH", help="Also write this held-back file or folder. Can be repeated."),
    ] = None,
    skip_conflicts: Annotated[
        bool, typer.Option("--skip-conflicts", help="Leave files that the host changed meanwhile, and write the rest.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write saved changes back to their workspace.

    Files that this host would act on unasked, such as hooks and CI workflows, are held back until you name them.

    ```
    envbuild apply 3f9c
    envbuild apply 3f9c --include .github/workflows/ci.yml
    ```
    """
    from envbuild_runtime.workspace.changes import saved

    changes = saved.find(changes_id, Home.current())
    result = changes.apply(include or (), skip_conflicts=skip_conflicts)
    if as_json:
        output.document({"id": changes.id, "workspace": changes.origin.workspace, **asdict(result)})
    else:
        output.line(f"Applied {count(len(result.written), 'change')} to {changes.origin.workspace}")
    for notice in changes.unsaved:
        output.say(notice, "warning", "yellow")
    if changes.commits:
        output.next_step(f"envbuild changes {changes.id} --bundle FILE, for {count(changes.commits.count, 'commit')}")
    if result.refused:
        output.say(f"{count(len(result.refused), 'change')} broke a write-back rule and stayed out", "error", "red")
        raise typer.Exit(REFUSED)
