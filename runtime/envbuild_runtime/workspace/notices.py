"""Telling the user what did not cross the workspace's edge."""

import threading
from collections import defaultdict

from envbuild_core import progress
from envbuild_core.text import printable
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.changes.storage import Delta
from envbuild_runtime.workspace.edge.globs import Globs
from envbuild_runtime.workspace.edge.inbound import CREDENTIAL, DENIED, IGNORED, Edge
from envbuild_runtime.workspace.edge.refusals import IN_GIT
from envbuild_runtime.workspace.packer import Baseline

_CACHES = {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
_MOST_NOTICES = 20


def report_left_out(edge: Edge, baseline: Baseline) -> dict[str, int]:
    """Name what stayed on the host, and return how many paths did for each reason."""
    by_reason = defaultdict(list)
    for path, reason in edge.left_out.items():
        by_reason[reason].append(path)
    for reason, left in by_reason.items():
        way_in = "; --allow-read GLOB lets one in" if reason in (CREDENTIAL, IGNORED) else ""
        progress.note(f"Left out of the workspace ({reason}): {paths.listed(left)}{way_in}")
    for top, reason in baseline.no_history.items():
        progress.note(f"Left out the git history of {paths.listed([top or 'the workspace'])}: {reason}")
    for top in baseline.stashes.keys() - baseline.no_history.keys():
        progress.note(f"Left out the git stash of {paths.listed([top or 'the workspace'])}")
    secret = {path for reason in (CREDENTIAL, DENIED) for path in by_reason.get(reason, ())}
    tracked = (paths.join(top, path) for top, missing in baseline.repositories.items() for path in missing)
    if exposed := sorted(path for path in tracked if paths.is_within(path, secret)):
        progress.warn(
            f"git tracks {paths.listed(exposed)}, so the guest can read what was committed from the history\n"
            "leave the history out too with --deny-read .git"
        )
    report_unused(edge.deny_read, "that would have gone into the sandbox")
    report_unused(edge.allow_read, "in the workspace")
    return {reason: len(left) for reason, left in by_reason.items()}


def report_unused(globs: Globs, where: str) -> None:
    for text in globs.unused:
        progress.warn(f"{globs.option} {printable(text)} matches nothing {where}")


class LeftBehind:
    """Names each path that stays in the guest once, as soon as it is seen, while it can still be moved or copied."""

    def __init__(self) -> None:
        self._named: set[str] = set()
        self._untaken: list[str] = []
        self._notices = 0
        self._lock = threading.Lock()

    def report(self, delta: Delta) -> None:
        with self._lock:
            by_reason = defaultdict(list)
            for each in delta.left_behind:
                if each.path not in self._named and _CACHES.isdisjoint(each.path.split("/")):
                    by_reason[each.reason].append(each.path)
            for reason, left in by_reason.items():
                if self._notices < _MOST_NOTICES:
                    self._notices += 1
                    self._named.update(left)
                    way_back = "" if reason == IN_GIT else "; --keep GLOB brings one back"
                    self._untaken.append(f"Stays in the sandbox ({reason}): {paths.listed(left)}")
                    progress.note(self._untaken[-1] + way_back)

    def take(self) -> list[str]:
        """The notices since the last call."""
        with self._lock:
            taken, self._untaken = self._untaken, []
        return taken
