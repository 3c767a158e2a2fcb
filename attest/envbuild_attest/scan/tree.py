"""The view of files that cataloguers read. An image, a folder and a running guest each provide one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, Protocol


@dataclass(frozen=True, slots=True)
class TreeEntry:
    path: str
    """Absolute within the tree, with `/` for its root. Bytes that are not UTF-8 are surrogate escapes."""
    kind: Literal["file", "dir", "symlink", "other"]
    mode: int
    """Permission bits only."""
    uid: int
    gid: int
    size: int
    target: str = ""
    """Where a link points."""


class FileTree(Protocol):
    def entries(self) -> Iterator[TreeEntry]:
        """Everything in the tree, each folder before its content. Links are never followed."""

    def open(self, path: str) -> BinaryIO:
        """A seekable reader of the regular file that `entries` gave at exactly this path."""
