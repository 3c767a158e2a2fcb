"""`envbuild scan`: print an SBOM of any folder or file, or the advisories for its packages."""

from pathlib import Path
from typing import Annotated

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.components import Format, SbomFormat, print_sbom, wants_table
from envbuild.cli.options import Json
from envbuild.display import count

_EXPORTED_ROOT = "rootfs.erofs"
"""A folder with this file is an exported image, whose contents a scan of the folder does not see."""


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder or a file.", readable=False)],
    format_: Format = None,
    advisories: Annotated[
        bool, typer.Option("--advisories", help="Print the local advisories for the packages, instead of the SBOM.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make an SBOM of any folder or file: its packages, its models and pickles, and the files that no package owns.

    Nothing that it finds is run or loaded. The exit status is 0 whatever it finds.

    ```
    envbuild scan .venv > venv.cdx.json
    envbuild scan model.pt --format table
    envbuild scan .venv --advisories
    ```
    """
    as_table = wants_table(format_, as_json)
    if advisories and format_ == SbomFormat.CYCLONEDX:
        raise envbuild.InputError("--advisories does not print CycloneDX", hint="use --json")
    if advisories:
        _show_assessment(envbuild.scan_advisories(path), as_json)
    else:
        print_sbom(envbuild.scan(path), as_table=as_table)
    if (path / _EXPORTED_ROOT).is_file():
        output.say(
            f"this did not look inside {_EXPORTED_ROOT}; `envbuild sbom {path.absolute()}` shows what that image holds"
        )


def _show_assessment(assessment: "envbuild.Assessment", as_json: bool) -> None:
    uncovered = [name for name, newest in assessment.coverage.items() if newest is None]
    if as_json:
        output.document(assessment.to_json())
    elif assessment.findings:
        header = ("package", "version", "advisory", "severity", "fixed in", "summary")
        output.table(header, map(_finding_row, assessment.findings))
    else:
        checked = [name for name in assessment.coverage if name not in uncovered]
        output.line(f"no advisories for {', '.join(checked)}" if checked else "not checked")
    if assessment.unchecked:
        output.warn(f"not checked: {count(len(assessment.unchecked), 'package')}, such as {assessment.unchecked[0]}")
    if uncovered:
        output.warn(f"not checked: this host has no advisories for {', '.join(uncovered)}")
        output.next_step("envbuild advisories update")


def _finding_row(finding: "envbuild.Finding") -> tuple[str, ...]:
    severity = "malicious" if finding.malicious else finding.severity
    return finding.package, finding.version, finding.id, severity, finding.fixed or "none yet", finding.summary
