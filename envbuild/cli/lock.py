"""`envbuild lock`."""

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

from envbuild._images.lock import LockResult, lock_all
from envbuild.cli import output
from envbuild.cli.options import Json, SpecPath
from envbuild_builder.spec.loading import find_specs
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count


def command(
    spec: SpecPath = None,
    check: Annotated[bool, typer.Option("--check", help="Only check that the lock fits the spec, offline.")] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", "-U", help="Move every pin to the newest that fits.")] = False,
    upgrade_package: Annotated[
        list[str] | None,
        typer.Option("--upgrade-package", "-P", metavar="NAME", help="Move this package's pin. May be repeated."),
    ] = None,
    json: Json = False,
) -> None:
    """Pin everything that a spec needs, by version and hash.

    The lock is written beside the spec; commit both. Pins that still fit are kept.

    ```
    envbuild lock
    envbuild lock --upgrade-package pandas
    ```
    """
    results = lock_all(find_specs(spec), check=check, upgrade=upgrade, upgrade_packages=upgrade_package or ())
    if json:
        locks = [asdict(result) | {"spec": str(result.spec), "path": str(result.path)} for result in results]
        output.document({"locks": locks})
    else:
        for result in results:
            _report(result)
    if any(result.changed for result in results):
        output.next_step("envbuild sign" + (f" {shlex.quote(str(spec))}" if spec else ""))


def _report(result: LockResult) -> None:
    if sum(change.old is None for change in result.changes) < result.packages:  # a first lock adds them all
        for change in result.changes:
            verb = "updated" if change.old and change.new else "added" if change.new else "removed"
            versions = " -> ".join(filter(None, (change.old, change.new)))
            output.line(f"{verb} {change.ecosystem} {change.name} {versions}")
    state = "written" if result.changed else "is up to date"
    output.line(f"{result.path} {state}: {count(result.packages, 'package')}, {format_size(result.size)} of downloads")
