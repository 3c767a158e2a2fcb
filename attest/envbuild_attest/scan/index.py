"""An in-memory listing of a `FileTree`, with the look-ups that cataloguers need."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator

from envbuild_attest.scan.tree import FileTree, TreeEntry
from envbuild_core import limits
from envbuild_core.errors import MalformedError


class TreeIndex:
    """Every entry of a tree, listed once. `entries` has them by path, and `paths` has their paths in sorted order."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        self.entries: dict[str, TreeEntry] = {}
        for entry in tree.entries():
            self.entries[entry.path] = entry
            if len(self.entries) > limits.MAX_TREE_ENTRIES + 1:  # The root does not count.
                raise MalformedError(f"the tree is over the limit of {limits.MAX_TREE_ENTRIES:,} files")
        self.paths = sorted(self.entries)

    def starting(self, prefix: str) -> Iterator[TreeEntry]:
        """Yield every entry whose path starts with `prefix`, in order of path."""
        for position in range(bisect_left(self.paths, prefix), len(self.paths)):
            if not self.paths[position].startswith(prefix):
                return
            yield self.entries[self.paths[position]]

    def find(self, path: str, *, follow: bool = False) -> TreeEntry | None:
        """Resolve `path` as if the tree were the root file system, and return its entry or None.

        Symbolic links among the path's folders are always followed, and a link at its end only with `follow`. Neither
        a link nor `..` can lead out of the tree. A chain of too many links, such as a loop, gives None.
        """
        if (entry := self.entries.get(path)) and not (follow and entry.kind == "symlink"):
            return entry
        here, hops = "/", 0
        parts = path.split("/")[::-1]  # A stack of the names still to resolve, with the next one on top.
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                if part == "..":
                    here = posixpath.dirname(here)
                continue
            entry = self.entries.get(posixpath.join(here, part))
            if entry is None:
                return None
            if entry.kind != "symlink" or not (parts or follow):
                here = entry.path
                continue
            hops += 1
            if hops > limits.MAX_LINK_HOPS:
                return None
            if entry.target.startswith("/"):
                here = "/"
            parts += entry.target.split("/")[::-1]
        return self.entries.get(here)

    def text(self, path: str) -> str:
        """Return the text of a package's metadata file, following links.

        The text is empty if the file is missing or unreadable. A file over the size limit raises `MalformedError`.
        """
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
