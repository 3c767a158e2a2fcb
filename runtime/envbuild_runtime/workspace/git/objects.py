"""What a repository has committed and stashed, read from its objects with dulwich. The host still runs no git.

Few workspaces need this, so it is imported only when one does. A repository that cannot be read gives the cautious
answer: nothing counts as committed, and a stash counts as holding secrets.
"""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from dulwich.diff_tree import tree_changes
from dulwich.object_format import get_object_format
from dulwich.object_store import DiskObjectStore, tree_lookup_path
from dulwich.objects import Commit, ObjectID

from envbuild_core import limits
from envbuild_runtime.workspace.edge import credentials
from envbuild_runtime.workspace.git.repository import Repository
from envbuild_runtime.workspace.host_folder import Folder


def is_committed(repository: Repository, path: str) -> bool:
    """Whether the file or link `path`, relative to the repository's top, is exactly as the commit at HEAD has it."""
    try:
        with _store(repository) as store:
            tree = _commit(store, repository.resolve("HEAD") or "").tree
            _, committed = tree_lookup_path(store.__getitem__, tree, os.fsencode(path))
        return committed.decode() == _blob_id(Folder(repository.top), path, repository.object_format)
    except Exception:  # dulwich has no common class for what a damaged repository can raise.
        return False


def stashed_secrets(repository: Repository, is_withheld: Callable[[str, bytes], bool]) -> str | None:
    """Whether a stash holds untracked files, or a file for which `is_withheld(path, first bytes)` is true.

    The answer is None if none does, `loose` if deleting loose objects removes them, and else `packed`.
    """
    log = repository.shared.read("logs/refs/stash", limits.MAX_GIT_FILE_BYTES).decode(errors="replace")
    entries = {repository.resolve("refs/stash") or "", *re.findall(r"(?m)^\w+ (\w+) ", log)}
    try:
        with _store(repository) as store:
            secrets = [blob for entry in entries for blob in _secrets_in(store, _commit(store, entry), is_withheld)]
            if not secrets:
                return None
            return "packed" if any(map(store.contains_packed, secrets)) else "loose"
    except Exception:
        return "packed"


def _secrets_in(store: DiskObjectStore, stash: Commit, is_withheld: Callable[[str, bytes], bool]) -> Iterator[ObjectID]:
    """A stash's parents are the commit that it was made on, the index, and perhaps the untracked files."""
    base, index, *untracked = (_commit(store, parent.decode()) for parent in stash.parents)
    for commit in untracked:
        yield from (change.new.sha for change in tree_changes(store, None, commit.tree) if change.new)
    for commit in (stash, index):
        for change in tree_changes(store, base.tree, commit.tree):
            if change.new and stat.S_ISREG(change.new.mode):
                head = store[change.new.sha].as_raw_string()[: credentials.HEAD_BYTES]
                if is_withheld(os.fsdecode(change.new.path), head):
                    yield change.new.sha


@contextmanager
def _store(repository: Repository) -> Iterator[DiskObjectStore]:
    if not repository.shared.is_folder("objects"):
        raise FileNotFoundError("the repository has no folder of objects")
    object_format = get_object_format(repository.object_format)
    with closing(DiskObjectStore(repository.shared.root / "objects", object_format=object_format)) as store:
        yield store


def _commit(store: DiskObjectStore, name: str) -> Commit:
    found = store[ObjectID(name.encode())]
    if not isinstance(found, Commit):
        raise KeyError(name)
    return found


def _blob_id(folder: Folder, path: str, algorithm: str) -> str:
    if (target := folder.link_target(path)) is not None:
        data = os.fsencode(target)
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data)).hexdigest()
    with folder.open(path) as file:
        digest = hashlib.new(algorithm, b"blob %d\0" % os.fstat(file.fileno()).st_size)
        while piece := file.read(limits.MIB):
            digest.update(piece)
        return digest.hexdigest()
