"""Finding the workspace changes that sandboxes have saved on this host."""

from collections.abc import Iterator

from envbuild_core.home import Home
from envbuild_runtime.workspace.changes import saved
from envbuild_runtime.workspace.changes.changeset import Changes


def find_changes(changes_id: str) -> Changes:
    """Return the saved changes whose id is, or starts with, `changes_id`.

    Raises `InputError` unless exactly one id matches.
    """
    return saved.find(changes_id, Home.current())


def iter_changes() -> Iterator[Changes]:
    """Return an iterator over all the saved changes on this host, in no particular order.

    Each `Changes` keeps a file open for as long as it is referenced, so avoid collecting many in a list. Saved changes
    that cannot be read are skipped with a warning.
    """
    return saved.every(Home.current())
