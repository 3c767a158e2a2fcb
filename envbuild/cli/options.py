"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

REF_HELP = (
    "An image: a name in the store, a sha256: digest, the path of a spec or an export, or oci://registry/repo:tag."
)

Ref = Annotated[str, typer.Argument(metavar="REF", help=REF_HELP)]
SpecPath = Annotated[
    Path | None,
    typer.Argument(
        metavar="[SPEC]", help="A spec or its folder. By default ./envbuild.toml, or else every spec in ./envs/."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="Use this policy instead of this host's.")
]
