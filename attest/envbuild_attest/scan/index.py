"""A `FileTree` listed once, with the look-ups that cataloguers need."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator

from envbuild_attest.scan.tree import FileTree, TreeEntry
from envbuild_core import limits
from envbuild_core.errors import MalformedError


class TreeIndex:
    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        self.entries: dict[str, TreeEntry] = {}
        for entry in tree.entries():
            self.entries[entry.path] = entry
            if len(self.entries) > limits.MAX_TREE_ENTRIES + 1:
                raise MalformedError(f"the tree is over the limit of {limits.MAX_TREE_ENTRIES:,} files")
        self.paths = sorted(self.entries)

    def starting(self, prefix: str) -> Iterator[TreeEntry]:
        """Every entry whose path starts with `prefix`, in order."""
        for position in range(bisect_left(self.paths, prefix), len(self.paths)):
            if not self.paths[position].startswith(prefix):
                return
            yield self.entries[self.paths[position]]

    def find(self, path: str, *, follow: bool = False) -> TreeEntry | None:
        """The entry that `path` names once the links among its folders are followed, never leaving the tree."""
        if (entry := self.entries.get(path)) and not (follow and entry.kind == "symlink"):
            return entry
        here, parts, hops = "/", path.split("/")[::-1], 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                here = posixpath.dirname(here) if part == ".." else here
            elif (entry := self.entries.get(posixpath.join(here, part))) is None:
                return None
            elif entry.kind != "symlink" or not (parts or follow):
                here = entry.path
            elif (hops := hops + 1) > limits.MAX_LINK_HOPS:
                return None
            else:
                here = "/" if entry.target.startswith("/") else here
                parts += entry.target.split("/")[::-1]
        return self.entries.get(here)

    def text(self, path: str) -> str:
        """A package record's text, or nothing if there is no such file to read."""
        entry = self.find(path, follow=True)
        if entry is None or entry.kind != "file":
            return ""
        if entry.size > limits.MAX_PACKAGE_RECORD_BYTES:
            raise MalformedError(f"{path} is over the limit of {limits.MAX_PACKAGE_RECORD_BYTES:,} bytes")
        try:
            with self.tree.open(entry.path) as file:
                return file.read(entry.size).decode("utf-8-sig", "surrogateescape")
        except (PermissionError, FileNotFoundError):
            return ""
