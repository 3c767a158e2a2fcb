"""`envbuild changes`: what sandboxes changed in their workspaces."""

import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_core.errors import InputError
from envbuild_core.home import Home
from envbuild_core.text import count, printable

if TYPE_CHECKING:
    from envbuild_runtime.workspace.changes.changeset import Changes


def command(
    changes_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="An id, or its first characters. Without it, list them all.")
    ] = None,
    patch: Annotated[bool, typer.Option("--patch", help="Print the changes as a patch for `git apply`.")] = False,
    bundle: Annotated[
        Path | None, typer.Option("--bundle", metavar="FILE", help="Write the sandbox's commits as a git bundle.")
    ] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Delete the saved changes.")] = False,
    as_json: Json = False,
) -> None:
    """List and show the workspace changes that runs have saved.

    ```
    envbuild changes
    envbuild changes 3f9c --patch
    envbuild changes 3f9c --bundle agent.bundle && git fetch agent.bundle HEAD
    ```
    """
    from envbuild_runtime.workspace.changes import saved

    actions = patch + (bundle is not None) + discard
    if actions > 1:
        raise InputError("give only one of --patch, --bundle and --discard")
    if changes_id is None and actions:
        raise InputError("say which changes", hint="`envbuild changes` lists their ids")
    if changes_id is None:
        _list(as_json)
        return
    changes = saved.find(changes_id, Home.current())
    if bundle is not None:
        changes.write_bundle(bundle)
    elif discard:
        changes.discard()
    if as_json:
        output.document(changes.to_json() | ({"patch": changes.patch} if patch else {}))
    elif patch:
        _print_patch(changes)
    elif bundle is not None and changes.commits:
        output.line(f"Wrote {count(changes.commits.count, 'commit')} to {bundle}")
        if others := [name for name in changes.commits.refs if name.startswith(("refs/stash", "refs/detached/"))]:
            output.line(f"It also holds {', '.join(others)}, which git fetches by name")
        ref = "HEAD" if "HEAD" in changes.commits.refs else changes.commits.refs[0]
        output.next_step(shlex.join(["git", "fetch", "--", str(bundle), ref]) + " && git log --patch ..FETCH_HEAD")
    elif discard:
        output.line(f"Discarded {changes.id} ({changes.summary})")
    else:
        _show(changes)


def _list(as_json: bool) -> None:
    from envbuild_runtime.workspace.changes import saved

    found = sorted((each.to_json() for each in saved.every(Home.current())), key=lambda each: each["time"])
    if as_json:
        output.document(found)
    elif not found:
        output.say("No changes are saved.")
    else:
        rows = ((c["id"], c["time"][:19] + "Z", _state(c), c["workspace"], c["summary"]) for c in found)
        output.table(("id", "saved", "state", "workspace", "changes"), rows)
        for each in found:
            if each["state"] != "running":
                for notice in each["unsaved"]:
                    output.say(f"{each['id']}: {notice}", "warning", "yellow")
        output.next_step(f"envbuild changes {found[-1]['id']}")


def _state(changes: dict[str, Any]) -> str:
    if changes["state"] != "complete":
        return str(changes["state"])
    return "pending" if changes["pending"] else "done"


def _show(changes: "Changes") -> None:
    applied = changes.applied
    output.line(f"{changes.id}: {changes.summary} in {changes.origin.workspace}", "bold")
    for each in changes.files:
        note = " (applied)" if each.path in applied else f" (held back: {each.held})" if each.held else ""
        output.line(f"{each.status:9}{each.path}{note}", "yellow" if each.held and each.path not in applied else None)
    for refusal in changes.refused:
        output.line(f"{'refused':9}{refusal.path} ({refusal.reason})", "red")
    for left in changes.left_behind:
        output.line(f"{'ignored':9}{left.path} ({left.reason})", "dim")
    for notice in changes.unsaved:
        output.line(f"{'unsaved':9}{notice}", "red")
    if changes.state == "running":
        output.say("its sandbox is still running, and a later save will replace this one")
    if any(each.path not in applied for each in changes.files):
        output.next_step(f"envbuild changes {changes.id} --patch, then envbuild apply {changes.id}")
    if changes.commits:
        output.line(f"{'commits':9}{changes.commits.count:,} on {', '.join(changes.commits.refs)}")
        output.next_step(f"envbuild changes {changes.id} --bundle FILE")


def _print_patch(changes: "Changes") -> None:
    """A file or a pipe gets the exact bytes. A terminal gets control characters spelled out."""
    on_terminal = sys.stdout.isatty()
    for piece in changes.iter_patch():
        output.raw((re.sub(r"[^\n\t]+", lambda text: printable(text[0]), piece) if on_terminal else piece).encode())
    for notice in changes.unsaved:
        output.say(notice, "warning", "yellow")
    if held := sum(each.held is not None for each in changes.files):
        output.say(f"this patch has {count(held, 'file')} that `envbuild apply` would hold back", "warning", "yellow")
