from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_attest.advisories import storage
from envbuild_core.home import Home

if TYPE_CHECKING:
    from envbuild_attest.advisories.importer import Imported

app = typer.Typer(
    rich_markup_mode="markdown",
    help="""Keep the local copy of OSV's advisories, against which every boot is judged.

    ```
    envbuild advisories update
    ```
    """,
)


@app.command("update")
def update_command(
    ecosystems: Annotated[
        list[str] | None,
        typer.Option("--ecosystem", metavar="NAME", help="Debian, PyPI or npm; repeatable. By default all three."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Download OSV's published dumps, from OSV or from the mirror in the settings.

    ```
    envbuild advisories update --ecosystem PyPI
    ```
    """
    from envbuild_attest.advisories.update import update

    _report(update(Home.current(), ecosystems or ()), as_json)


@app.command("import")
def import_command(
    dumps: Annotated[list[Path], typer.Argument(metavar="ZIP...", help="Zip files of OSV records.", readable=False)],
    as_json: Json = False,
) -> None:
    """Add dumps that are already on disk. Where the database has a newer version of a record, that one stays.

    ```
    envbuild advisories import Debian.zip PyPI.zip
    ```
    """
    from envbuild_attest.advisories.importer import import_dumps

    _report(import_dumps({str(dump): dump for dump in dumps}, Home.current()), as_json)


@app.command("status")
def status_command(as_json: Json = False) -> None:
    """Show which ecosystems the database covers, and how new it is for each.

    ```
    envbuild advisories status --json
    ```
    """
    status = storage.status(Home.current())
    if as_json:
        output.document(_describe(status))
    elif status:
        _table(status)
    else:
        output.line("there is no advisory database, so advisories are not checked")
        output.next_step("envbuild advisories update")


def _report(imported: "Imported", as_json: bool) -> None:
    counts = {key: value for key, value in vars(imported).items() if isinstance(value, int)}
    if as_json:
        output.document(_describe(imported.status) | {"records": counts})
        return
    _table(imported.status)
    output.line()
    output.line("records: " + ", ".join(f"{number:,} {fate}" for fate, number in counts.items() if number))


def _describe(status: storage.Status | None) -> dict[str, Any]:
    covered = status.ecosystems if status else ()
    ecosystems = {each.ecosystem: {"records": each.records, "newest": each.newest.isoformat()} for each in covered}
    return {"digest": status and status.digest, "ecosystems": ecosystems}


def _table(status: storage.Status) -> None:
    rows = ((each.ecosystem, f"{each.records:,}", f"{each.newest:%Y-%m-%d %H:%M} UTC") for each in status.ecosystems)
    output.table(("ecosystem", "records", "newest"), rows)
