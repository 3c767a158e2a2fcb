"""The names in the guest's workspace, as the guest last reported them."""

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.guest_workspace import Entry, entries

GONE, REFS_CHANGED = "x", "h"


class Listing:
    """A tree of entries, made from a whole listing and then kept up to date from the watcher's news."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Entry]] = {}
        """The entries of each folder that has been listed, by path."""
        self.watched: set[str] = set()
        """The folders, `.git` among them, of whose changes the watcher will tell."""
        self._bytes = 0

    def replace(self, listing: bytes) -> None:
        """Take a listing of the whole workspace."""
        folders: dict[str, dict[str, Entry]] = {"": {}}
        for entry in entries(listing):
            if not paths.is_too_long(folder := paths.split(entry.path)[0]):
                _add_folder(folders, folder)
                folders[folder][entry.path] = entry
                if entry.kind == "d":
                    folders.setdefault(entry.path, {})
        for folder in folders:
            if folder and folders[paths.split(folder)[0]][folder].kind != "d" and folders[folder]:
                raise MalformedError(
                    f"the guest says that {paths.listed([*folders[folder]])} is inside a file or a link"
                )
        self.folders, self._bytes = folders, len(listing)

    def expect(self, folder: str) -> None:
        """Empty a folder, whose entries the next news will bring."""
        self._forget_below(folder)
        self.folders[folder] = {}
        self.watched.add(folder)

    def update(self, news: bytes) -> bool:
        """Take an answer of the watcher's, and say whether a repository changed."""
        repository_changed = False
        for entry in entries(news):
            repository_changed |= paths.split(entry.path)[1] == ".git"
            siblings = self.folders.get(paths.split(entry.path)[0])
            if entry.kind == REFS_CHANGED or siblings is None:
                continue
            if entry.kind != "d":
                self._forget_below(entry.path)
            self._bytes -= _weight(siblings.pop(entry.path, None))
            if entry.kind != GONE:
                siblings[entry.path] = entry
                self._bytes += _weight(entry)
        if self._bytes > limits.MAX_LISTING_BYTES:
            self.folders, self._bytes = {}, 0
            limit = format_size(limits.MAX_LISTING_BYTES)
            raise MalformedError(f"the guest's list of the workspace is over the limit of {limit}")
        return repository_changed

    def _forget_below(self, folder: str) -> None:
        self.watched.discard(folder)
        for entry in self.folders.pop(folder, {}).values():
            self._bytes -= _weight(entry)
            if entry.kind == "d":
                self._forget_below(entry.path)


def _add_folder(folders: dict[str, dict[str, Entry]], folder: str) -> None:
    """Make sure that a folder is there, even if the listing has not named it."""
    if folder not in folders:
        parent = paths.split(folder)[0]
        _add_folder(folders, parent)
        folders[parent].setdefault(folder, Entry(folder, "d", 0, b""))
        folders[folder] = {}


def _weight(entry: Entry | None) -> int:
    return len(entry.path) + len(entry.stamp) + 2 if entry else 0
