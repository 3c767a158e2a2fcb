"""`envbuild advisories`: update, import and inspect the local database of advisories."""

from pathlib import Path
from typing import Annotated, Any

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import Json

_OUTCOMES = ("added", "updated", "unchanged", "older", "invalid", "foreign")
"""The fields of `AdvisoryImport` that count records."""

app = typer.Typer(
    rich_markup_mode="markdown",
    help="""Manage the local copy of OSV's advisories, against which an image is checked at every boot.

    ```
    envbuild advisories update
    ```
    """,
)


@app.command("update")
def update_command(
    ecosystems: Annotated[
        list[str] | None,
        typer.Option(
            "--ecosystem",
            metavar="NAME",
            help="Debian, PyPI, npm, Go, crates.io or Maven. Can be repeated. By default all.",
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Download every record again, and not only changes.")] = False,
    as_json: Json = False,
) -> None:
    """Download the advisories that have changed, from OSV or from the mirror in the settings.

    ```
    envbuild advisories update --ecosystem PyPI
    ```
    """
    _show_import(envbuild.update_advisories(ecosystems or (), full=full), as_json)


@app.command("import")
def import_command(
    dumps: Annotated[list[Path], typer.Argument(metavar="ZIP...", help="Zip files of OSV records.", readable=False)],
    as_json: Json = False,
) -> None:
    """Add advisories from files on disk. A record is skipped if the database has a newer version of it.

    ```
    envbuild advisories import Debian.zip PyPI.zip
    ```
    """
    _show_import(envbuild.import_advisories(dumps), as_json)


@app.command("status")
def status_command(as_json: Json = False) -> None:
    """Show which ecosystems the database covers, and the date of the newest record for each.

    ```
    envbuild advisories status --json
    ```
    """
    status = envbuild.advisory_status()
    if as_json:
        output.document(_status_json(status))
    elif status:
        _show_status(status)
    else:
        output.line("there is no advisory database, so advisories are not checked")
        output.next_step("envbuild advisories update")


def _show_import(imported: "envbuild.AdvisoryImport", as_json: bool) -> None:
    counts = {outcome: getattr(imported, outcome) for outcome in _OUTCOMES}
    if as_json:
        output.document(_status_json(imported.status) | {"records": counts})
        return
    _show_status(imported.status)
    output.line()
    summary = ", ".join(f"{number:,} {outcome}" for outcome, number in counts.items() if number)
    output.line(f"records: {summary or 'none changed'}")


def _status_json(status: "envbuild.AdvisoryStatus | None") -> dict[str, Any]:
    if status is None:
        return {"digest": None, "ecosystems": {}}
    ecosystems = {
        each.ecosystem: {"records": each.records, "newest": each.newest.isoformat()} for each in status.ecosystems
    }
    return {"digest": status.digest, "ecosystems": ecosystems}


def _show_status(status: "envbuild.AdvisoryStatus") -> None:
    rows = ((each.ecosystem, f"{each.records:,}", f"{each.newest:%Y-%m-%d %H:%M} UTC") for each in status.ecosystems)
    output.table(("ecosystem", "records", "newest"), rows)
