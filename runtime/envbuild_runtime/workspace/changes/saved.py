"""Finds the changes that earlier sandboxes saved."""

from collections.abc import Iterator
from pathlib import Path

from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.text import printable
from envbuild_runtime.workspace.changes import storage as record
from envbuild_runtime.workspace.changes.changeset import Changes, check_not_replaced
from envbuild_runtime.workspace.content_store import Content


def find(prefix: str, home: Home) -> Changes:
    """The changes whose id starts with `prefix`."""
    matching = [folder for folder in _folders(home) if prefix and folder.name.startswith(prefix)]
    if not matching and record.ID.fullmatch(prefix):
        check_not_replaced(record.saved_folder(home) / prefix)
    if len(matching) != 1:
        problem = "more than one id starts with" if matching else "no saved changes have the id"
        raise InputError(f"{problem} `{printable(prefix)}`", hint="`envbuild changes` lists them")
    try:
        return _load(matching[0], home)
    except FileNotFoundError:
        if matching[0].exists():
            raise
        return find(prefix, home)  # A running sandbox has saved again meanwhile.


def every(home: Home) -> Iterator[Changes]:
    """One at a time, as each holds a file open. Any that cannot be read are named in a warning, and left alone."""
    folders = _folders(home)
    for folder in folders:
        try:
            yield _load(folder, home)
        except FileNotFoundError:
            if (later := record.successor(folder)) and later not in folders:
                folders.append(later)
        except EnvbuildError as error:
            progress.warn(str(error))


def _folders(home: Home) -> list[Path]:
    folders = [folder for folder in record.saved_folder(home).glob("*") if record.ID.fullmatch(folder.name)]
    replaced = set(map(record.predecessor, folders))
    return [folder for folder in folders if folder.name not in replaced]


def _load(folder: Path, home: Home) -> Changes:
    origin, delta = record.read_record(folder)
    log = AuditLog(home.audit_log, origin.context)
    return Changes(origin, delta, Content.stored(folder / record.CONTENT), home=home, log=log)
