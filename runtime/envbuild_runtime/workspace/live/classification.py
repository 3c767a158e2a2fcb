"""Sorts the guest's paths into those that come back and those that do not, without asking the guest anything."""

import time
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.baseline import Baseline
from envbuild_runtime.workspace.edge import refusals
from envbuild_runtime.workspace.edge.outbound import OutboundFilter
from envbuild_runtime.workspace.guest_protocol import ListingEntry
from envbuild_runtime.workspace.live.listing import WorkspaceListing


@dataclass
class ClassifiedTree:
    """The paths in the guest's workspace at one moment, sorted by what becomes of them."""

    outbound: OutboundFilter
    """The filter that sorted them, which has the guest's ignore rules of that moment."""
    files: dict[str, ListingEntry] = field(default_factory=dict)
    """The files and links that come back if they have changed."""
    folders: list[str] = field(default_factory=list)
    """The folders that can hold such files."""
    repositories: list[str] = field(default_factory=list)
    """The path of each `.git` in those folders."""
    left_behind: dict[str, str] = field(default_factory=dict)
    """The new paths that stay in the guest, each with the reason."""
    refused: dict[str, str] = field(default_factory=dict)
    """The new paths that are never written, each with the reason."""
    excess: list[str] = field(default_factory=list)
    """The new files that are over the limit on their number."""
    unread_rules: list[ListingEntry] = field(default_factory=list)
    """The `.gitignore` files that must be fetched before their folders can be classified."""


def classify(
    listing: WorkspaceListing, outbound: OutboundFilter, baseline: Baseline, unread_rules: Container[str]
) -> ClassifiedTree:
    """Classify the paths in `listing` from the top down.

    The walk does not enter a folder that is left behind, or one whose `.gitignore` is in `unread_rules`.
    """
    result, pending = ClassifiedTree(outbound), [""]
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
            elif _classify_entry(entry, result, baseline):
                pending.append(path)
    new = [path for path in result.files if path not in baseline.files]
    if len(new) > limits.MAX_CHANGED_FILES:
        result.excess = least_crowded_first(new)[limits.MAX_CHANGED_FILES :]
        for path in result.excess:
            del result.files[path]
    return result


def least_crowded_first(files: Iterable[str]) -> list[str]:
    """Return `files` with those in the emptiest folders first.

    Files that a person wrote tend to lie in folders with few others, and generated files in folders with many.
    """
    folders = {path: paths.parents(path) for path in files}
    crowds = Counter(folder for parents in folders.values() for folder in parents)
    return sorted(folders, key=lambda path: ([crowds[folder] for folder in reversed(folders[path])], path))


def _classify_entry(entry: ListingEntry, result: ClassifiedTree, baseline: Baseline) -> bool:
    """Add a new path to `result`, or return True if `entry` is a folder that the walk must enter."""
    path, outbound = entry.path, result.outbound
    folder, name = paths.split(path)
    if name == ".git":
        result.repositories.append(path)
        if folder not in baseline.repositories:
            result.left_behind[path] = refusals.IN_GIT
        return False
    if entry.kind not in "dfl":
        return False
    reason = outbound.why_left_behind(path, entry.kind == "d")
    if baseline.installed and entry.is_from_image and paths.is_within(path, baseline.installed):
        # This is no change. A folder is entered only so that it is watched, and packages have too many for that.
        return entry.kind == "d" and not reason and "node_modules" not in path.split("/")
    is_folder = entry.kind == "d" and not paths.is_too_long(path)
    if is_folder and (not reason or path in baseline.folders or outbound.may_keep_below(path)):
        return True
    if reason:
        result.left_behind[path] = reason
    elif reason := outbound.why_refused(path):
        result.refused[path[: limits.MAX_PATH_BYTES]] = reason
    else:
        result.files[path] = entry
    return False
