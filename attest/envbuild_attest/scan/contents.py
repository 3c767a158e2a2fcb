"""Reads the content of a tree's files, to hash each one and to examine it for a model or for packages inside it."""

import hashlib
import os
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

from envbuild_attest.scan.embedded.search import HEAD_BYTES, may_carry
from envbuild_attest.scan.models.detect import detect
from envbuild_attest.scan.models.sighting import Sighting
from envbuild_attest.scan.tree import FileTree, TreeEntry

_PIECE_BYTES = 1 << 20
_LARGE_BYTES = 256 << 10
_MAX_THREADS = 16


class FileContent(NamedTuple):
    """What reading one file revealed."""

    sha256: str
    """In hex. It is empty if the file could not be read."""
    md5: str
    """In hex. It is empty unless it was asked for, to compare with dpkg's records."""
    model: Sighting | None = None
    may_carry: bool = False
    """Whether it is of a kind that can have packages inside it."""


def read_contents(tree: FileTree, files: Sequence[TreeEntry], with_md5: Container[str]) -> dict[str, FileContent]:
    """Read `files` and return the results by path. The paths in `with_md5` get an MD5 hash as well.

    Hashing releases the GIL, so large files are hashed in a pool of threads, largest first. Meanwhile this thread
    hashes the small files and examines every file for a model, which is Python code and would gain nothing there.
    """
    contents = {}
    stopped = Event()  # Set on the way out, so that an error or Ctrl-C does not wait for a large file to be hashed.

    def read(entry: TreeEntry, *, hashes: bool, model: bool) -> FileContent:
        sha256 = hashlib.sha256()
        md5 = hashlib.md5(usedforsecurity=False) if entry.path in with_md5 else None
        try:
            with tree.open(entry.path) as file:
                sighting = detect(file, entry.size) if model else None
                file.seek(0)
                carrier = may_carry(entry.path, file.read(HEAD_BYTES))
                file.seek(0)
                # A read allocates all that it asks for, so ask for little from a small file.
                while hashes and not stopped.is_set() and (data := file.read(min(entry.size + 1, _PIECE_BYTES))):
                    sha256.update(data)
                    if md5:
                        md5.update(data)
        except (PermissionError, FileNotFoundError):
            return FileContent("", "")
        return FileContent(sha256.hexdigest(), md5.hexdigest() if md5 else "", sighting, carrier)

    large = sorted((entry for entry in files if entry.size >= _LARGE_BYTES), key=lambda entry: -entry.size)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
    try:
        jobs = {entry.path: pool.submit(read, entry, hashes=True, model=False) for entry in large}
        for entry in files:
            contents[entry.path] = read(entry, hashes=entry.path not in jobs, model=True)
        for path, job in jobs.items():
            contents[path] = job.result()._replace(model=contents[path].model)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    return contents
