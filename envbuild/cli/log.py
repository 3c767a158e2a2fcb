import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from envbuild._host.history import Record, parse_time, search
from envbuild.cli import output
from envbuild_core.audit.log import AuditLog
from envbuild_core.digests import short
from envbuild_core.home import Home

_COMMON = ("format", "time", "host", "event", "envbuild", "sandbox", "labels", "image", "name", "signers")
_CONTEXT = ("policy", "policy_files", "advisories", "accelerator")


def command(
    since: Annotated[str | None, typer.Option(metavar="T", help="A UTC date or time, or an age such as 2h.")] = None,
    until: Annotated[str | None, typer.Option(metavar="T", help="Only what came before this.")] = None,
    image: Annotated[str | None, typer.Option(metavar="REF", help="Only this image.")] = None,
    package: Annotated[str | None, typer.Option(metavar="PURL", help="Only images that hold this package.")] = None,
    sandbox: Annotated[str | None, typer.Option(metavar="ID", help="Only this sandbox.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="F", help="Read this log in place of this host's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the records whole, as JSON Lines.")] = False,
) -> None:
    """Show the audit log: admissions, refusals, commands, file access, egress decisions and applies.

    ```
    envbuild log --since 2h
    envbuild log --package pkg:pypi/idna@3.6
    ```
    """
    home = Home.current()
    if file is None:
        home.audit_log.touch(0o600)
    records = search(
        AuditLog(file or home.audit_log),
        home,
        since=parse_time(since) if since else None,
        until=parse_time(until) if until else None,
        image=image,
        package=package,
        sandbox=sandbox,
    )
    record = None
    for record in records:
        output.line(json.dumps(record) if as_json else _line(record))
    if record is None:
        output.say("No records match.")


def _line(record: Record) -> str:
    image = " ".join(filter(None, (str(record.get("name") or ""), short(str(record.get("image") or "")))))
    event, detail = _describe(record)
    return f"{record.get('time')}  {record.get('sandbox') or '-'!s:<12}  {event:<13}  {image or '-'}  {detail}".rstrip()


def _describe(record: Record) -> tuple[str, str]:
    match record:
        case {"event": "admission", "admitted": True}:
            return "admitted", ""
        case {"event": "admission", "reasons": list(reasons)}:
            return "refused", ", ".join(dict.fromkeys(str(r.get("code")) for r in reasons if isinstance(r, dict)))
        case {"event": str(event), "arguments": list(arguments)}:
            outcome = f" -> {record['exit_status']}" if "exit_status" in record else ""
            return event, shlex.join(map(str, arguments)) + outcome
    fields = (f"{key}={value}" for key, value in record.items() if key not in _COMMON + _CONTEXT)
    return str(record.get("event")), " ".join(fields)
