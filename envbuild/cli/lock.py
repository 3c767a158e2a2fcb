"""`envbuild lock`: write or check the lock of each spec."""

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, PolicyFile, SpecPath
from envbuild.display import count, format_size

_ADVISORIES_SHOWN = 3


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
    fix: Annotated[
        bool, typer.Option("--fix", help="Upgrade only what today's advisories refuse, and as little as possible.")
    ] = False,
    policy: PolicyFile = None,
    as_json: Json = False,
) -> None:
    """Pin everything that a spec needs, by version and hash.

    The lock is written beside the spec, and both belong in version control. Pins that still fit the spec are kept.

    With `--fix`, it exits with 3 if the policy still refuses a package. Whatever it could fix is written all the same.

    ```
    envbuild lock
    envbuild lock --upgrade-package pandas
    envbuild lock --fix
    ```
    """
    specs = envbuild.find_specs(spec)
    names = upgrade_package or ()
    results = envbuild.lock_all(specs, check=check, upgrade=upgrade, upgrade_packages=names, fix=fix, policy=policy)
    if as_json:
        locks = [asdict(result) | {"spec": str(result.spec), "path": str(result.path)} for result in results]
        output.document({"locks": locks})
    else:
        for result in results:
            _show(result)
    unfixed = [package for result in results for package in result.unfixed]
    for step in dict.fromkeys(package.command for package in unfixed if package.command):
        output.next_step(step)
    if unfixed:
        raise typer.Exit(envbuild.AdmissionRefused.exit_status)
    if any(result.changed for result in results):
        output.next_step(f"envbuild sign {shlex.quote(str(spec))}" if spec else "envbuild sign")


def _show(result: "envbuild.LockResult") -> None:
    added = sum(change.old is None for change in result.changes)
    if added < result.packages:  # A first lock adds every package, and listing them all would be noise.
        for change in result.changes:
            versions = " -> ".join(filter(None, (change.old, change.new)))
            output.line(f"{_verb(change)} {change.ecosystem} {change.name} {versions}")
    _show_fixes(result)
    state = "written" if result.changed else "is up to date"
    output.line(f"{result.path} {state}: {count(result.packages, 'package')}, {format_size(result.size)} of downloads")


def _show_fixes(result: "envbuild.LockResult") -> None:
    for fixed in result.fixed:
        what = f"{fixed.ecosystem} {fixed.name} {fixed.old} ({_listed(fixed.advisories)})"
        if fixed.checked:
            output.line(f"fixed {what}", "green")
        else:
            output.line(f"perhaps fixed {what}: the flaw is in what it carries, so only `envbuild sign` can tell")
    for left in result.unfixed:
        first, *rest = left.message.split("\n")
        output.line(
            f"not fixed {left.ecosystem} {left.name} {left.version} ({_listed(left.advisories)}): {first}", "red"
        )
        for line in rest:
            output.line(f"  {line}")


def _listed(advisories: tuple[str, ...]) -> str:
    more = len(advisories) - _ADVISORIES_SHOWN
    return ", ".join(advisories[:_ADVISORIES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _verb(change: "envbuild.PinChange") -> str:
    if not change.new:
        return "removed"
    return "updated" if change.old else "added"
