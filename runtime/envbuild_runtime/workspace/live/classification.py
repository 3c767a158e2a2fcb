"""Sorting the guest's paths into those that come back and those that do not. This asks the guest nothing."""

import time
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.edge import refusals as rules
from envbuild_runtime.workspace.edge.inbound import WayBack
from envbuild_runtime.workspace.guest_workspace import Entry
from envbuild_runtime.workspace.live.listing import Listing
from envbuild_runtime.workspace.packer import Baseline


@dataclass
class Survey:
    """The guest's workspace at one moment."""

    way_back: WayBack
    files: dict[str, Entry] = field(default_factory=dict)
    """The files and links that come back if they have changed."""
    folders: list[str] = field(default_factory=list)
    """The folders that can hold such files."""
    repositories: list[str] = field(default_factory=list)
    """The path of each `.git` in those folders."""
    stay_behind: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    excess: list[str] = field(default_factory=list)
    """The new files that are over the limit on their number."""
    unread_rules: list[Entry] = field(default_factory=list)
    """The `.gitignore` files that must be read before the folders that hold them can be surveyed."""


def survey(listing: Listing, way_back: WayBack, baseline: Baseline, unread_rules: Container[str]) -> Survey:
    """Walk `listing` from the top, leaving out the folders that stay behind."""
    result, pending = Survey(way_back), [""]
    deadline = time.monotonic() + limits.MAX_TRANSFER_SECONDS
    while pending:
        folder = pending.pop()
        result.folders.append(folder)
        children = listing.folders.get(folder, {})
        if (rules_path := paths.join(folder, ".gitignore")) in unread_rules:
            result.unread_rules.append(children[rules_path])
            continue
        for path, entry in children.items():
            if path in baseline.files and entry.kind in "fl":
                result.files[path] = entry
            elif time.monotonic() > deadline:
                raise MalformedError(f"the guest's workspace took over {limits.MAX_TRANSFER_SECONDS} s to compare")
            elif _sort(entry, result, baseline):
                pending.append(path)
    new = [path for path in result.files if path not in baseline.files]
    if len(new) > limits.MAX_CHANGED_FILES:
        result.excess = least_crowded_first(new)[limits.MAX_CHANGED_FILES :]
        for path in result.excess:
            del result.files[path]
    return result


def least_crowded_first(files: Iterable[str]) -> list[str]:
    """Files that a person wrote tend to lie in folders with few others, and generated ones in folders with many."""
    folders = {path: paths.parents(path) for path in files}
    crowds = Counter(folder for parents in folders.values() for folder in parents)
    return sorted(folders, key=lambda path: ([crowds[folder] for folder in reversed(folders[path])], path))


def _sort(entry: Entry, result: Survey, baseline: Baseline) -> bool:
    """Note where a folder or a new file belongs, and say whether it is a folder to go into."""
    path, way_back = entry.path, result.way_back
    folder, name = paths.split(path)
    if name == ".git":
        result.repositories.append(path)
        if folder not in baseline.repositories:
            result.stay_behind[path] = rules.IN_GIT
        return False
    if entry.kind not in "dfl":
        return False
    reason = way_back.why_stays_behind(path, entry.kind == "d")
    is_folder = entry.kind == "d" and not paths.is_too_long(path)
    if is_folder and (not reason or path in baseline.folders or way_back.may_keep_below(path)):
        return True
    if reason:
        result.stay_behind[path] = reason
    elif reason := way_back.why_refused(path):
        result.refused[path[: limits.MAX_PATH_BYTES]] = reason
    else:
        result.files[path] = entry
    return False
