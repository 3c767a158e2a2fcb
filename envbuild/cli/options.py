"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

REF_HELP = "A name in the store, a sha256: digest, a path to a spec or an exported folder, or oci://registry/repo:tag."

Ref = Annotated[str, typer.Argument(metavar="REF", help=REF_HELP)]
SpecPath = Annotated[
    Path | None, typer.Argument(metavar="[SPEC]", help="By default ./envbuild.toml, or else every spec in ./envs/.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="The policy to apply, in place of this host's own.")
]
