"""`envbuild diff`: show what differs between two images."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer

import envbuild
from envbuild.cli import output
from envbuild.cli.options import REF_HELP, Json
from envbuild.display import short_digest

_FILES_SHOWN = 50


def command(
    old: Annotated[str, typer.Argument(metavar="OLD", help=REF_HELP)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The image to compare it with, in any of the same forms.")],
    all_files: Annotated[
        bool,
        typer.Option("--all-files", help="List every file that differs, even if its package's change explains it."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the packages, models and files that differ between two images.

    It scans the images' own bytes, and checks no signature. The exit status is 0 whether or not they differ.

    ```
    envbuild diff ./last-release analyst
    ```
    """
    found = envbuild.diff(old, new)
    if as_json:
        output.document(found.to_json())
        return
    if not found:
        output.line("the images are the same" if found.old == found.new else "no package, model or file differs")
        return

    _section("setting", [(change.name, _setting(change.before), _setting(change.after)) for change in found.settings])
    _section("package", [(change.name, _package(change.before), _package(change.after)) for change in found.packages])
    _section("embedded package", [_embedded_row(change) for change in found.embedded])
    _section("model", [(change.name, _model(change.before), _model(change.after)) for change in found.models])
    files = found.files if all_files else found.unexplained_files[:_FILES_SHOWN]
    if files:
        output.table(("file", "change"), [(change.name, change.kind) for change in files])
        output.line()
    groups = {"packages": found.packages, "models": found.models, "files": found.files}
    if found.embedded:
        groups["embedded packages"] = found.embedded
    for title, changes in groups.items():
        kinds = Counter(change.kind for change in changes)
        summary = ", ".join(f"{number:,} {kind}" for kind, number in sorted(kinds.items()))
        output.line(f"{title}: {summary or 'the same'}")
    if len(files) < len(found.files):
        output.say(f"{len(found.files) - len(files):,} of the files are not listed; --all-files lists them")


def _section(title: str, rows: list[tuple[str, ...]]) -> None:
    """Print a table of old and new values, unless it has no rows."""
    if rows:
        output.table((title, "old", "new"), [[cell or "-" for cell in row] for row in rows])
        output.line()


def _setting(value: object) -> str:
    return "" if value is None else str(value)


def _package(facts: Mapping[str, Any] | None) -> str:
    if not facts:
        return ""
    modified = ", modified" if facts["modified"] else ""
    return f"{facts['version']} ({facts['ecosystem']}{modified})".lstrip()


def _embedded_row(change: "envbuild.Change") -> tuple[str, ...]:
    return f"{change.name} in {change.to_json()['carrier']}", _package(change.before), _package(change.after)


def _model(facts: Mapping[str, Any] | None) -> str:
    if not facts:
        return ""
    return f"{short_digest(facts['digest'])} ({facts['format']}, risk {facts['risk']})"
