"""Finds and loads the changes that sandboxes have saved."""

from collections.abc import Iterator
from pathlib import Path

from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.text import printable
from envbuild_runtime.workspace.changes import storage
from envbuild_runtime.workspace.changes.changeset import Changes
from envbuild_runtime.workspace.content_store import ContentStore


def find(prefix: str, home: Home) -> Changes:
    """Return the saved changes whose id starts with `prefix`. Raises `InputError` unless exactly one save matches."""
    matching = [folder for folder in _folders(home) if prefix and folder.name.startswith(prefix)]
    if not matching and storage.ID.fullmatch(prefix):
        storage.check_not_replaced(storage.saves_folder(home) / prefix)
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
    """Yield all saved changes, one at a time because each holds a file open.

    A save that cannot be read is skipped with a warning. One that is replaced meanwhile gives way to its successor.
    """
    folders = _folders(home)
    for folder in folders:
        try:
            yield _load(folder, home)
        except FileNotFoundError:
            if (later := storage.successor(folder)) and later not in folders:
                folders.append(later)
        except EnvbuildError as error:
            progress.warn(str(error))


def _folders(home: Home) -> list[Path]:
    """Return the folder of each save, except for replaced saves that have not been removed yet."""
    folders = [folder for folder in storage.saves_folder(home).glob("*") if storage.ID.fullmatch(folder.name)]
    replaced = set(map(storage.predecessor, folders))
    return [folder for folder in folders if folder.name not in replaced]


def _load(folder: Path, home: Home) -> Changes:
    origin, diff = storage.read_record(folder)
    log = AuditLog(home.audit_log, origin.context)
    return Changes(origin, diff, ContentStore.stored(folder / storage.CONTENT), home=home, log=log)
