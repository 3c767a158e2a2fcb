"""`envbuild verify`: run admission without a boot."""

from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json, PolicyFile, Ref

_STYLES = {"pass": "green", "warn": "yellow", "fail": "red", "not-checked": "dim"}


def command(
    ref: Ref = envbuild.DEFAULT_REF,
    policy: PolicyFile = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Trust no cached result, and also check the in-toto layouts.")
    ] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML report for an auditor.")] = None,
    as_json: Json = False,
) -> None:
    """Check an image as a boot would, without booting it.

    Exits with 0 if the image is admitted, and with 3 if it is refused.

    ```
    envbuild verify analyst
    envbuild verify ./exported --policy team.toml --deep --html report.html
    ```
    """
    verdict = envbuild.verify(ref, policy=policy, deep=deep)
    if html:
        envbuild.write_report(verdict, html)
    if as_json:
        output.document(verdict.to_json())
    else:
        _show(verdict)
    if not verdict.admitted:
        raise typer.Exit(envbuild.AdmissionRefused.exit_status)


def _show(verdict: "envbuild.Verdict") -> None:
    for warning in verdict.warnings:
        output.warn(warning)
    for check in verdict.checks:
        output.line(f"{check.status:<12} {check.name:<11} {check.detail}", _STYLES[check.status])
        for note in check.notes:
            output.line(f"{'':<12} {'lifted':<11} {note}", "dim")
    words = ("admitted" if verdict.admitted else "refused", verdict.name, verdict.image)
    output.line(" ".join(filter(None, words)), "bold" if verdict.admitted else "red")
    for reason in verdict.reasons:
        output.line(f"  {reason.code}: {reason.message}")
