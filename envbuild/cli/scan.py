import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envbuild.cli import output
from envbuild.cli.components import Format, SbomFormat, print_sbom, wants_table
from envbuild.cli.options import Json
from envbuild_attest.scan.inventory import Inventory
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.image.manifest import ROOTFS
from envbuild_core.text import count

if TYPE_CHECKING:
    from envbuild_attest.advisories.database import Assessment

_WARNINGS_SHOWN = 10


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder or a file.", readable=False)],
    format_: Format = None,
    advisories: Annotated[
        bool, typer.Option("--advisories", help="Print what the local advisories say of the packages, not the SBOM.")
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
    from envbuild_attest.advisories.database import assess
    from envbuild_attest.scan.catalogue import scan_tree
    from envbuild_attest.scan.folder import FolderTree

    table = wants_table(format_, as_json)
    if advisories and format_ == SbomFormat.CYCLONEDX:
        raise InputError("--advisories does not print CycloneDX", hint="use --json")
    tree = FolderTree(path)
    with progress.step(f"Scanning {path}"):
        inventory = scan_tree(tree)
    _warn(inventory)
    if advisories:
        _print_assessment(assess(inventory, Home.current()), as_json)
    else:
        from envbuild_attest.sbom.write import render

        sbom = render(inventory, name=Path(os.path.realpath(path)).name or "/", digest=None)
        print_sbom(sbom, SbomFormat.TABLE if table else SbomFormat.CYCLONEDX, as_json)
    if (path / ROOTFS).is_file():
        output.say(f"this did not look inside {ROOTFS}; `envbuild sbom {path.absolute()}` shows what that image holds")


def _warn(inventory: Inventory) -> None:
    warnings = [
        f"{path} is {model.risk}: {model.reason}" for model in inventory.models if model.reason for path in model.paths
    ]
    warnings += [f"{file.path} was not read" for file in inventory.stray_files() if not file.content]
    for warning in warnings[:_WARNINGS_SHOWN]:
        progress.warn(warning)
    if warnings[_WARNINGS_SHOWN:]:
        progress.warn(f"and {len(warnings) - _WARNINGS_SHOWN:,} more like these")


def _print_assessment(assessment: "Assessment", as_json: bool) -> None:
    missing = [name for name, newest in assessment.coverage.items() if newest is None]
    if as_json:
        output.document(assessment.to_json())
    elif assessment.findings:
        rows = (
            (f.package, f.version, f.id, "malicious" if f.malicious else f.severity, f.fixed or "none yet", f.summary)
            for f in assessment.findings
        )
        output.table(("package", "version", "advisory", "severity", "fixed in", "summary"), rows)
    else:
        checked = [name for name in assessment.coverage if name not in missing]
        output.line(f"no advisories for {', '.join(checked)}" if checked else "not checked")
    if assessment.unchecked:
        progress.warn(f"not checked: {count(len(assessment.unchecked), 'package')}, such as {assessment.unchecked[0]}")
    if missing:
        progress.warn(f"not checked: this host has no advisories for {', '.join(missing)}")
        output.next_step("envbuild advisories update")
