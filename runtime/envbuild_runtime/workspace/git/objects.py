"""Reads what a repository has committed and stashed, using dulwich.

Few workspaces need this module and dulwich is slow to import, so import it only where it is used. A repository that
cannot be read gives the cautious answer: nothing counts as committed, and a stash counts as holding secrets.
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
from envbuild_runtime.workspace.git.repository import HostRepository
from envbuild_runtime.workspace.host_folder import HostFolder


def is_committed(repository: HostRepository, path: str) -> bool:
    """Return whether the file or link `path`, relative to the repository, has the content that it has at HEAD."""
    try:
        with _open_store(repository) as store:
            tree = _read_commit(store, repository.resolve("HEAD") or "").tree
            _, committed = tree_lookup_path(store.__getitem__, tree, os.fsencode(path))
        return committed.decode() == _blob_id(HostFolder(repository.top), path, repository.object_format)
    except Exception:  # dulwich has no common class for what a damaged repository can raise.
        return False


def stashed_secrets(repository: HostRepository, is_secret: Callable[[str, bytes], bool], head_bytes: int) -> str | None:
    """Return how git stores the secrets in the repository's stashes, or None if there are none.

    A secret is any untracked file, or a changed file for which `is_secret(path, head)` is true, where `head` is its
    first `head_bytes` bytes. The result is `loose` if pruning loose objects removes them all, and otherwise `packed`.
    """
    log = repository.shared.read("logs/refs/stash", limits.MAX_GIT_FILE_BYTES).decode(errors="replace")
    stashes = {repository.resolve("refs/stash") or "", *re.findall(r"(?m)^\w+ (\w+) ", log)}
    try:
        with _open_store(repository) as store:
            secrets = [
                blob
                for stash in stashes
                for blob in _secrets_in(store, _read_commit(store, stash), is_secret, head_bytes)
            ]
            if not secrets:
                return None
            return "packed" if any(map(store.contains_packed, secrets)) else "loose"
    except Exception:
        return "packed"


def _secrets_in(
    store: DiskObjectStore, stash: Commit, is_secret: Callable[[str, bytes], bool], head_bytes: int
) -> Iterator[ObjectID]:
    """Yield the ids of the secret blobs in one stash.

    A stash's parents are the commit that it was made on, the index, and optionally the untracked files.
    """
    base, index, *untracked = (_read_commit(store, parent.decode()) for parent in stash.parents)
    for commit in untracked:
        yield from (change.new.sha for change in tree_changes(store, None, commit.tree) if change.new)
    for commit in (stash, index):
        for change in tree_changes(store, base.tree, commit.tree):
            if change.new and stat.S_ISREG(change.new.mode):
                head = store[change.new.sha].as_raw_string()[:head_bytes]
                if is_secret(os.fsdecode(change.new.path), head):
                    yield change.new.sha


@contextmanager
def _open_store(repository: HostRepository) -> Iterator[DiskObjectStore]:
    if not repository.shared.is_folder("objects"):
        raise FileNotFoundError("the repository has no folder of objects")
    object_format = get_object_format(repository.object_format)
    with closing(DiskObjectStore(repository.shared.root / "objects", object_format=object_format)) as store:
        yield store


def _read_commit(store: DiskObjectStore, name: str) -> Commit:
    found = store[ObjectID(name.encode())]
    if not isinstance(found, Commit):
        raise KeyError(name)
    return found


def _blob_id(folder: HostFolder, path: str, algorithm: str) -> str:
    """Return the object id that git would give the file or link `path`."""
    if (target := folder.link_target(path)) is not None:
        data = os.fsencode(target)
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(data), data)).hexdigest()
    with folder.open(path) as file:
        digest = hashlib.new(algorithm, b"blob %d\0" % os.fstat(file.fileno()).st_size)
        while piece := file.read(limits.MIB):
            digest.update(piece)
        return digest.hexdigest()
