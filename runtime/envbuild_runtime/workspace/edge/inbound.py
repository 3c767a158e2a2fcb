"""Decides which of the host's paths go into the guest, and gives the reason for each that is left out."""

import os
from collections.abc import Iterable
from pathlib import Path

from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.edge import credentials
from envbuild_runtime.workspace.edge.globs import GlobSet
from envbuild_runtime.workspace.edge.held_back import protected_paths
from envbuild_runtime.workspace.git.repository import HostRepository
from envbuild_runtime.workspace.gitignore import IgnoreMatcher, IgnoreRules

# The reasons for leaving a path out. They are keys in the audit log, so their wording is fixed.
CREDENTIAL = "credentials"
DENIED = "denied by --deny-read"
IGNORED = "ignored by git"
UNREADABLE = "unreadable, or not a file"
STATE = "envbuild's own state"


class InboundFilter:
    """Decides what is copied into the guest, from the user's patterns and from what is known of the host's folder.

    `WorkspacePacker` fills in that knowledge as it walks the folder, and `OutboundFilter` uses it afterwards. `private`
    names envbuild's own folders, which never go in.
    """

    def __init__(
        self, root: Path, deny_read: GlobSet, allow_read: GlobSet, keep: GlobSet, private: Iterable[Path]
    ) -> None:
        self.root = root
        self.deny_read, self.allow_read, self.keep = deny_read, allow_read, keep
        self.ignore = IgnoreRules()
        self.tracked: set[str] = set()
        """The files that the host's git tracks, and the folders that hold them."""
        self.protected: set[str] = set()
        """The folded paths whose changes are held back although their names are ordinary. See `held_back.py`."""
        self.histories: dict[str, HostRepository | None] = {}
        """For each repository's top-level folder, the repository if its history goes in, and otherwise None."""
        self.left_out: dict[str, str] = {}
        """Each path that stayed on the host, with the reason."""
        self._private = set(paths.inside(root, private))
        self._ignore_matcher = IgnoreMatcher(self.ignore)
        self._credential_folders: set[str] = set()
        self._searched: set[str] = set()
        self._folders_with_allowed: set[str] = set()

    def protect(self, places: Iterable[Path]) -> None:
        """Hold back changes to `places`, and to every link that is followed to reach them."""
        self.protected |= protected_paths(self.root, places)

    def why_left_out(self, path: str, is_folder: bool) -> str | None:
        """Return why `path` is left out, judging by its name, or None. Ask about a folder before anything inside it."""
        denied = self.deny_read.last_match(path, is_folder)
        if path in self._private:
            return STATE
        if denied:
            return DENIED
        if paths.is_too_long(path):
            return UNREADABLE
        if self.allow_read.covers(path, is_folder) or denied is False:  # False means `--deny-read '!GLOB'`.
            return None
        if paths.split(path)[0] in self._credential_folders or credentials.has_credential_name(path, is_folder):
            if is_folder and (path in self.tracked or self._holds_allowed(path)):
                self._credential_folders.add(path)  # Each file in it is judged by itself.
                return None
            if not is_folder and self._is_committed(path):
                return None
            return CREDENTIAL
        if self.is_ignored(path, is_folder) and not (is_folder and self._holds_allowed(path)):
            return IGNORED
        return None

    def why_content_left_out(self, path: str, head: bytes) -> str | None:
        """Return why a file that passed `why_left_out` is left out for its first bytes, `head`, or None."""
        if not credentials.holds_credential(paths.split(path)[1], head):
            return None
        is_let_in = self.deny_read.last_match(path, False) is False or self.allow_read.covers(path, False)
        return None if is_let_in or self._is_committed(path) else CREDENTIAL

    def is_secret(self, path: str, head: bytes) -> bool:
        """Return whether a stashed version of `path`, which starts with `head`, must be kept from the guest."""
        places = [(path, False), *((folder, True) for folder in paths.parents(path)[:-1])]
        has_name = any(credentials.has_credential_name(*place) for place in places)
        return (
            has_name or self.deny_read.covers(path, False) or credentials.holds_credential(paths.split(path)[1], head)
        )

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        """Return whether the host's git ignores `path`. Git never ignores a path that it tracks."""
        return path not in self.tracked and self._ignore_matcher.covers(path, is_folder)

    def _is_committed(self, path: str) -> bool:
        """Return whether the guest could read this file from the history anyway, so that withholding it is futile."""
        top = next((folder for folder in paths.parents(path) if folder in self.histories), None)
        if top is None or path not in self.tracked or (repository := self.histories[top]) is None:
            return False
        from envbuild_runtime.workspace.git.objects import is_committed

        return is_committed(repository, paths.relative(top, path))

    def _holds_allowed(self, folder: str) -> bool:
        """Return whether `--allow-read` selects something inside `folder`, which would otherwise be left out whole."""
        if self.allow_read.may_match_below(folder) and not paths.is_within(folder, self._searched):
            self._searched.add(folder)
            for place, folders, files in os.walk(self.root / folder):
                inside = os.path.relpath(place, self.root)
                if any(self.allow_read.last_match(f"{inside}/{name}", name in folders) for name in folders + files):
                    self._folders_with_allowed.update((inside, *paths.parents(inside)))
        return folder in self._folders_with_allowed
