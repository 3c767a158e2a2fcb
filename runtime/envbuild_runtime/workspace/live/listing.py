"""The paths in the guest's workspace, as the guest last reported them."""

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.guest_protocol import ListingEntry, parse_listing

# The two kinds of entry that only `watch.py` sends.
GONE, REFS_CHANGED = "x", "h"


class WorkspaceListing:
    """A tree of entries that is built from a full listing, and then kept up to date from the watcher's events."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, ListingEntry]] = {}
        """The entries of each folder that has been listed, by path."""
        self.watched: set[str] = set()
        """The folders, including each `.git`, whose changes the watcher reports."""
        self._bytes = 0

    def replace(self, listing: bytes) -> None:
        """Replace the tree with a listing of the whole workspace."""
        folders: dict[str, dict[str, ListingEntry]] = {"": {}}
        for entry in parse_listing(listing):
            if not paths.is_too_long(folder := paths.split(entry.path)[0]):
                _add_folder(folders, folder)
                folders[folder][entry.path] = entry
                if entry.kind == "d":
                    folders.setdefault(entry.path, {})
        for folder in folders:
            if folder and folders[paths.split(folder)[0]][folder].kind != "d" and folders[folder]:
                raise MalformedError(
                    f"the guest says that {paths.format_list([*folders[folder]])} is inside a file or a link"
                )
        self.folders, self._bytes = folders, len(listing)

    def prepare_to_list(self, folder: str) -> None:
        """Empty `folder` and mark it as watched, before the watcher is asked to list it."""
        self._forget_below(folder)
        self.folders[folder] = {}
        self.watched.add(folder)

    def update(self, events: bytes) -> bool:
        """Apply an answer from the watcher, and return whether a repository changed."""
        repository_changed = False
        for entry in parse_listing(events):
            if paths.split(entry.path)[1] == ".git":
                repository_changed = True
            siblings = self.folders.get(paths.split(entry.path)[0])
            if entry.kind == REFS_CHANGED or siblings is None:
                continue
            if entry.kind != "d":
                self._forget_below(entry.path)
            self._bytes -= _listed_size(siblings.pop(entry.path, None))
            if entry.kind != GONE:
                siblings[entry.path] = entry
                self._bytes += _listed_size(entry)
        if self._bytes > limits.MAX_LISTING_BYTES:
            self.folders, self._bytes = {}, 0
            limit = format_size(limits.MAX_LISTING_BYTES)
            raise MalformedError(f"the guest's list of the workspace is over the limit of {limit}")
        return repository_changed

    def _forget_below(self, folder: str) -> None:
        self.watched.discard(folder)
        for entry in self.folders.pop(folder, {}).values():
            self._bytes -= _listed_size(entry)
            if entry.kind == "d":
                self._forget_below(entry.path)


def _add_folder(folders: dict[str, dict[str, ListingEntry]], folder: str) -> None:
    """Add `folder` and its parents to the tree if the listing has not named them yet."""
    if folder not in folders:
        parent = paths.split(folder)[0]
        _add_folder(folders, parent)
        folders[parent].setdefault(folder, ListingEntry(folder, "d", 0, b""))
        folders[folder] = {}


def _listed_size(entry: ListingEntry | None) -> int:
    """Return about how many bytes `entry` takes in a listing, which counts towards the limit."""
    return len(entry.path) + len(entry.stamp) + 2 if entry else 0
