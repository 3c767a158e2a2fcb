"""`envbuild trust`: update or show the Sigstore trust root."""

from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json

app = typer.Typer(help="Manage the Sigstore trust root, against which keyless signatures are checked offline.")


@app.command()
def update(
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A private Sigstore's TUF repository. Later updates use it too."),
    ] = None,
    root: Annotated[Path | None, typer.Option(metavar="FILE", help="That repository's first root.json.")] = None,
    as_json: Json = False,
) -> None:
    """Download the current trust root over TUF, and pin it.

    ```
    envbuild trust update
    envbuild trust update --url https://tuf.example.com --root root.json
    ```
    """
    changed = envbuild.update_trust_root(url=url, root=root)
    output.say("Pinned a new trust root" if changed else "The trust root is up to date")
    _show_root(as_json, changed=changed)


@app.command()
def show(as_json: Json = False) -> None:
    """Print the path of the pinned trust root. A policy that sets `trust_root` uses that file instead.

    ```
    envbuild trust show
    ```
    """
    _show_root(as_json)


def _show_root(as_json: bool, **more_json: object) -> None:
    root = envbuild.trust_root()
    if as_json:
        output.document({"path": str(root.path), "digest": root.digest, **more_json})
    else:
        output.line(str(root.path))
