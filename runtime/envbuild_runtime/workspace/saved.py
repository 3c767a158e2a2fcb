"""Finds the changes that earlier sandboxes saved."""

from collections.abc import Iterator
from pathlib import Path

from envbuild_core import progress
from envbuild_core.audit import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.text import printable
from envbuild_runtime.workspace import record
from envbuild_runtime.workspace.changes import Changes
from envbuild_runtime.workspace.content import Content


def find(prefix: str, home: Home) -> Changes:
    """The changes whose id starts with `prefix`."""
    matching = [folder for folder in _folders(home) if prefix and folder.name.startswith(prefix)]
    if len(matching) != 1:
        problem = "more than one id starts with" if matching else "no saved changes have the id"
        raise InputError(f"{problem} `{printable(prefix)}`", hint="`envbuild changes` lists them")
    return _load(matching[0], home)


def every(home: Home) -> Iterator[Changes]:
    """One at a time, as each holds a file open. Any that cannot be read are named in a warning, and left alone."""
    for folder in _folders(home):
        try:
            yield _load(folder, home)
        except FileNotFoundError:
            continue
        except EnvbuildError as error:
            progress.warn(str(error))


def _folders(home: Home) -> list[Path]:
    return [folder for folder in record.saved_folder(home).glob("*") if record.ID.fullmatch(folder.name)]


def _load(folder: Path, home: Home) -> Changes:
    origin, delta = record.read_record(folder)
    log = AuditLog(home.audit_log, origin.context)
    return Changes(origin, delta, Content.stored(folder / record.CONTENT), home=home, log=log)
