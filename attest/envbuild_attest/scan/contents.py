"""Reads each file of a tree: its hashes, and whether it holds a model."""

import hashlib
import os
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

from envbuild_attest.scan.models.detect import detect
from envbuild_attest.scan.models.sighting import Sighting
from envbuild_attest.scan.tree import FileTree, TreeEntry

_PIECE_BYTES = 1 << 20
_LARGE_BYTES = 256 << 10
_MAX_THREADS = 16


class FileContent(NamedTuple):
    """The hashes are hex, and empty for a file that could not be read."""

    sha256: str
    md5: str
    model: Sighting | None = None


def read_contents(tree: FileTree, files: Sequence[TreeEntry], with_md5: Container[str]) -> dict[str, FileContent]:
    """Large files are hashed on other cores, which needs no interpreter lock, while this thread does the rest."""
    contents = {}
    stopped = Event()

    def read(entry: TreeEntry, *, hashes: bool, model: bool) -> FileContent:
        sha256, md5 = hashlib.sha256(), hashlib.md5(usedforsecurity=False) if entry.path in with_md5 else None
        try:
            with tree.open(entry.path) as file:
                sighting = detect(file, entry.size) if model else None
                file.seek(0)
                while hashes and not stopped.is_set() and (data := file.read(min(entry.size + 1, _PIECE_BYTES))):
                    sha256.update(data)
                    if md5:
                        md5.update(data)
        except (PermissionError, FileNotFoundError):
            return FileContent("", "")
        return FileContent(sha256.hexdigest(), md5.hexdigest() if md5 else "", sighting)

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
