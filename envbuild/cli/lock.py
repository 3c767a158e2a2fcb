"""`envbuild lock`: write or check the lock of each spec."""

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, SpecPath
from envbuild.display import count, format_size


def command(
    spec: SpecPath = None,
    check: Annotated[bool, typer.Option("--check", help="Only check, offline, that the lock fits the spec.")] = False,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", "-U", help="Upgrade every package to the newest version that the spec allows.")
    ] = False,
    upgrade_package: Annotated[
        list[str] | None,
        typer.Option("--upgrade-package", "-P", metavar="NAME", help="Upgrade this package. Can be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Pin everything that a spec needs, by version and hash.

    The lock is written beside the spec, and both belong in version control. Pins that still fit the spec are kept.

    ```
    envbuild lock
    envbuild lock --upgrade-package pandas
    ```
    """
    specs = envbuild.find_specs(spec)
    results = envbuild.lock_all(specs, check=check, upgrade=upgrade, upgrade_packages=upgrade_package or ())
    if as_json:
        locks = [asdict(result) | {"spec": str(result.spec), "path": str(result.path)} for result in results]
        output.document({"locks": locks})
    else:
        for result in results:
            _show(result)
    if any(result.changed for result in results):
        output.next_step(f"envbuild sign {shlex.quote(str(spec))}" if spec else "envbuild sign")


def _show(result: "envbuild.LockResult") -> None:
    added = sum(change.old is None for change in result.changes)
    if added < result.packages:  # A first lock adds every package, and listing them all would be noise.
        for change in result.changes:
            versions = " -> ".join(filter(None, (change.old, change.new)))
            output.line(f"{_verb(change)} {change.ecosystem} {change.name} {versions}")
    state = "written" if result.changed else "is up to date"
    output.line(f"{result.path} {state}: {count(result.packages, 'package')}, {format_size(result.size)} of downloads")


def _verb(change: "envbuild.PinChange") -> str:
    if not change.new:
        return "removed"
    return "updated" if change.old else "added"
