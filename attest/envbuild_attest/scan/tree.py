"""The interface through which the scanner reads files. An image, a folder and a running guest each implement it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, Protocol


@dataclass(frozen=True, slots=True)
class TreeEntry:
    """The metadata of one file, folder or symbolic link in a tree."""

    path: str
    """The absolute path within the tree, whose root is `/`. Bytes that are not UTF-8 appear as surrogate escapes."""
    kind: Literal["file", "dir", "symlink", "other"]
    """`other` is anything whose content is not read, such as a device or a folder that cannot be listed."""
    mode: int
    """The permission bits, without the file type."""
    uid: int
    gid: int
    size: int
    target: str = ""
    """The target of a symbolic link."""


class FileTree(Protocol):
    """A read-only tree of files."""

    def entries(self) -> Iterator[TreeEntry]:
        """Yield everything in the tree, each folder before its content. Links are never followed."""

    def open(self, path: str) -> BinaryIO:
        """Return a seekable reader of the regular file that `entries` yielded at exactly this path.

        The scanner calls this from several threads at once.
        """
