from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from envbuild._images.refs import locate
from envbuild.cli import output
from envbuild.cli.options import REF_HELP, Json
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.scan.difference import KINDS, Change, Difference, difference
from envbuild_core.digests import short
from envbuild_core.home import Home
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import ImageConfig

_FILES_SHOWN = 50


def command(
    old: Annotated[str, typer.Argument(metavar="OLD", help=REF_HELP)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same, for the other image.")],
    all_files: Annotated[
        bool, typer.Option("--all-files", help="List every file, also those of the packages that differ.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the packages, models and files that differ between two images.

    It reads the images' own bytes, and checks no signature. The exit status is 0 whether or not they differ.

    ```
    envbuild diff ./last-release analyst
    ```
    """
    home = Home.current()
    with Image(locate(old, home)) as before, Image(locate(new, home)) as after:
        before.check_chunks()
        after.check_chunks()
        found = difference(live_inventory(before, home), live_inventory(after, home))
    settings = _settings(before.config, after.config)
    if as_json:
        listed = {name: {"before": was, "after": now} for name, was, now in settings}
        output.document({"old": before.digest, "new": after.digest, **found.to_json(), "settings": listed})
        return
    if not (found or settings):
        output.line("the images are the same" if before.digest == after.digest else "no package, model or file differs")
        return
    _section("setting", [(name, *(str(v) if v is not None else "" for v in values)) for name, *values in settings])
    _section("package", [(change.name, _package(change.before), _package(change.after)) for change in found.packages])
    _section("model", [(change.name, _model(change.before), _model(change.after)) for change in found.models])
    files = list(found.files) if all_files else _unexplained(found)[:_FILES_SHOWN]
    if files:
        output.table(("file", "change"), [(change.name, change.kind) for change in files])
        output.line()
    for title, changes in (("packages", found.packages), ("models", found.models), ("files", found.files)):
        kinds = Counter(change.kind for change in changes)
        output.line(f"{title}: {', '.join(f'{kinds[kind]:,} {kind}' for kind in KINDS if kinds[kind]) or 'the same'}")
    if len(files) < len(found.files):
        output.say(f"{len(found.files) - len(files):,} of the files are not listed; --all-files lists them")


def _section(title: str, rows: list[tuple[str, ...]]) -> None:
    if rows:
        output.table((title, "old", "new"), [[cell or "-" for cell in row] for row in rows])
        output.line()


def _settings(old: ImageConfig, new: ImageConfig) -> list[tuple[str, object, object]]:
    before, after = (
        {"name": config.name}
        | {f"env.{key}": value for key, value in config.env.items()}
        | {f"sandbox.{key}": list(v) if isinstance(v, tuple) else v for key, v in vars(config.sandbox).items()}
        for config in (old, new)
    )
    return [(key, before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)]


def _package(facts: Mapping[str, Any] | None) -> str:
    return f"{facts['version']} ({facts['ecosystem']}{', modified' * facts['modified']})" if facts else ""


def _model(facts: Mapping[str, Any] | None) -> str:
    return f"{short(facts['digest'])} ({facts['format']}, risk {facts['risk']})" if facts else ""


def _unexplained(found: Difference) -> list[Change]:
    """The files that do not simply come with a package that was added, removed or replaced by another version."""
    sides = [({(c.before or {}).get("purl"), (c.after or {}).get("purl")}) for c in found.packages]
    replaced = {purl for purls in sides if len(purls) == 2 for purl in purls if purl}
    return [c for c in found.files if not all(side["owner"] in replaced for side in (c.before, c.after) if side)]
