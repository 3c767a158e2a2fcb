from pathlib import Path
from typing import Annotated

import typer

from envbuild._images.refs import DEFAULT_REF
from envbuild._images.verify import verify
from envbuild.cli import output
from envbuild.cli.options import Json, PolicyFile, Ref
from envbuild_attest.admission import AdmissionRefused, Verdict
from envbuild_core.files import write_atomic

_STYLES = {"pass": "green", "warn": "yellow", "fail": "red", "not-checked": "dim"}


def command(
    ref: Ref = DEFAULT_REF,
    policy: PolicyFile = None,
    deep: Annotated[bool, typer.Option("--deep", help="Trust no cache, and check the in-toto layouts.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a report for an auditor.")] = None,
    as_json: Json = False,
) -> None:
    """Check an image as a boot would, without booting it.

    Exits with 0 when the image is admitted and 3 when it is refused.

    ```
    envbuild verify analyst
    envbuild verify ./exported --policy team.toml --deep --html report.html
    ```
    """
    verdict = verify(ref, policy=policy, deep=deep)
    if html:
        from envbuild_attest.report import render_report

        write_atomic(html, render_report(verdict).encode(errors="backslashreplace"))
    if as_json:
        output.document(verdict.to_json())
    else:
        _show(verdict)
    if not verdict.admitted:
        raise typer.Exit(AdmissionRefused.exit_status)


def _show(verdict: Verdict) -> None:
    for warning in verdict.warnings:
        output.say(warning, "warning", "yellow")
    for check in verdict.checks:
        output.line(f"{check.status:<12} {check.name:<11} {check.detail}", _STYLES[check.status])
    words = ("admitted" if verdict.admitted else "refused", verdict.name, verdict.image)
    output.line(" ".join(filter(None, words)), "bold" if verdict.admitted else "red")
    for reason in verdict.reasons:
        output.line(f"  {reason.code}: {reason.message}")
