from pathlib import Path
from typing import Annotated

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_attest.evidence.trust import trust_root
from envbuild_core import progress
from envbuild_core.digests import digest_file
from envbuild_core.home import Home

app = typer.Typer(help="The Sigstore trust root that keyless signatures are checked against, offline.")


@app.command()
def update(
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A private Sigstore's TUF repository. It is remembered.")
    ] = None,
    root: Annotated[Path | None, typer.Option(metavar="FILE", help="That repository's first root.json.")] = None,
    as_json: Json = False,
) -> None:
    """Fetch the current trust root over TUF, and pin it.

    ```
    envbuild trust update
    envbuild trust update --url https://tuf.example.com --root root.json
    ```
    """
    from envbuild_attest.signing.trust_update import repository, update_trust_root

    home = Home.current()
    with progress.step("Updating the trust root"):
        changed = update_trust_root(home, repository(home, url, root))
    output.say("Pinned a new trust root" if changed else "The trust root is up to date")
    _report(home, as_json, changed=changed)


@app.command()
def show(as_json: Json = False) -> None:
    """Print the path of the pinned trust root. A policy's `trust_root` takes its place.

    ```
    envbuild trust show
    ```
    """
    _report(Home.current(), as_json)


def _report(home: Home, as_json: bool, **more: object) -> None:
    path = trust_root(home)
    if as_json:
        output.document({"path": str(path), "digest": digest_file(path), **more})
    else:
        output.line(str(path))
