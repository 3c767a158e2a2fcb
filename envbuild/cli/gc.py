from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

import typer

from envbuild._host.gc import collect
from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_core.home import Home
from envbuild_core.parsing.units import format_size


def command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also free the Nix paths, downloads and snapshots of the images that stay.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Free space: images without a name, Nix paths, downloads and snapshots.

    It keeps whatever is named, running or not yet applied, and the SBOM and bundles of every image in the audit log.

    ```
    envbuild gc --dry-run
    ```
    """
    garbage = collect(Home.current(), dry_run=dry_run, everything=everything)
    total = sum(item.size for item in garbage)
    if as_json:
        output.document({"dry_run": dry_run, "bytes": total, "removed": [asdict(item) for item in garbage]})
        return
    sizes = defaultdict(list)
    for item in garbage:
        sizes[item.kind].append(item.size)
    if sizes:
        output.table(("kind", "count", "size"), ((k, str(len(s)), format_size(sum(s))) for k, s in sizes.items()))
    output.line(f"{'would free' if dry_run else 'freed'} {format_size(total)}")
    if not everything:
        output.next_step("envbuild gc --all, to also free what only makes the next build or start faster")
