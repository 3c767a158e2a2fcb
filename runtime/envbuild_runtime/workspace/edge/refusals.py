"""Finds the changes that are never written to the host, whatever the user asks.

A change is refused if it lies in a `.git` or in a folder that git would take for one, if it makes a link that leads out
of the workspace or into a git folder, or if its path is too long. A new name is also refused if it has control
characters, which a terminal would act on.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from envbuild_core import limits
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import ExcludedPath, FileChange
from envbuild_runtime.workspace.host_folder import HostFolder

IN_GIT = "it is in a git folder"

_GIT_PARTS = {"head", "objects", "refs", "commondir", "config", "config.worktree", "hooks", "info", "packed-refs"}
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MAX_LINKS_FOLLOWED = 64


def why_name_refused(path: str, *, is_new: bool) -> str | None:
    """Return why `path` is refused for its name alone, or None."""
    if paths.is_in_git(path):
        return IN_GIT
    if paths.is_too_long(path):
        return "its path is too long"
    return "its name has control characters" if is_new and _CONTROL_CHARACTERS.search(path) else None


def find_refused(changes: Sequence[FileChange], content: ContentStore, host: HostFolder) -> list[ExcludedPath]:
    """Return the changes that must not be written. Any subset of the others is safe on the host as it is now."""
    checker = _RefusalChecker(changes, content, host)
    reasons = ((change.path, checker.why_refused(change)) for change in changes)
    return [ExcludedPath(path, reason) for path, reason in reasons if reason]


class _RefusalChecker:
    """Judges each change against everything that the workspace could hold afterwards.

    The user may apply any subset of the changes. So the host's present files and all of the new ones are assumed to
    exist together, and deletions are not counted on.
    """

    def __init__(self, changes: Sequence[FileChange], content: ContentStore, host: HostFolder) -> None:
        self._host = host
        self._content = content
        self._added: dict[str, set[str]] = defaultdict(set)
        """For each folded folder, the names from `_GIT_PARTS` that the changes add to it."""
        self._links: dict[str, list[FileChange]] = defaultdict(list)
        """The new links at each folded path."""
        self._git_folders: dict[str, bool] = {}
        for change in changes:
            if change.new:
                folded = paths.fold(change.path)
                for folder, name in map(paths.split, (folded, *paths.parents(folded)[:-1])):
                    if name in _GIT_PARTS:
                        self._added[folder].add(name)
                if change.new.is_link:
                    self._links[folded].append(change)

    def why_refused(self, change: FileChange) -> str | None:
        """Return why `change` is refused, or None."""
        if reason := why_name_refused(change.path, is_new=change.old is None):
            return reason
        if self._is_in_git_folder(change.path):
            return "git would take its folder for a repository"
        return self._why_link_refused(change) if change.new and change.new.is_link else None

    def _is_in_git_folder(self, path: str) -> bool:
        """Return whether `path` lies in a git folder. If that is the workspace itself, only git's own names count."""
        *folders, top = paths.parents(path)
        first = paths.fold(path).partition("/")[0]
        return any(map(self._is_git_folder, folders)) or (first in _GIT_PARTS and self._is_git_folder(top))

    def _is_git_folder(self, folder: str) -> bool:
        """Return whether git could take `folder` for a repository's git folder, whatever it is called."""
        if folder not in self._git_folders:
            names = {*map(paths.fold, self._host.list_names(folder)), *self._added.get(paths.fold(folder), ())}
            self._git_folders[folder] = "head" in names and ("commondir" in names or {"objects", "refs"} <= names)
        return self._git_folders[folder]

    def _target(self, link: FileChange) -> str:
        assert link.new
        return os.fsdecode(self._content.read(link.new.span, limits.MAX_PATH_BYTES))

    def _why_link_refused(self, link: FileChange) -> str | None:
        target = self._target(link)
        if not target or _CONTROL_CHARACTERS.search(target) or len(os.fsencode(target)) >= limits.MAX_PATH_BYTES:
            return "it is a link whose target is not a plain path"
        # `..` may only come first. Where `name/..` leads depends on whether `name` is a link, which can change later.
        names = [name for name in target.split("/") if name not in ("", ".")]
        if ".." in names[names.count("..") :]:
            return "it is a link with `..` in the middle of its target"
        return self._why_target_refused(paths.split(link.path)[0], target)

    def _why_target_refused(self, start: str, target: str) -> str | None:
        """Return why a link in the folder `start` must not point to `target`, or None.

        Each name on the way may be a link on the host, a new link or neither, so every combination is followed.
        """
        pending = [(start, target)]
        for _ in range(_MAX_LINKS_FOLLOWED):
            here, rest = pending.pop()
            if rest.startswith("/"):
                return "it is a link that points outside the workspace"
            while rest:
                name, _, rest = rest.partition("/")
                if name == ".." and not here:
                    return "it is a link that points outside the workspace"
                if name == "..":
                    here = paths.split(here)[0]
                elif name not in ("", "."):
                    folder, here = here, paths.join(here, name)
                    if paths.is_too_long(here):
                        return "it is a link whose target is not a plain path"
                    if paths.is_in_git(name) or self._is_git_folder(here):
                        return "it is a link into a git folder"
                    onward = [self._host.link_target(here), *map(self._target, self._links.get(paths.fold(here), ()))]
                    pending += [(folder, f"{step}/{rest}") for step in onward if step]
            if not pending:
                return None
        return "it is a link that leads through too many others"
