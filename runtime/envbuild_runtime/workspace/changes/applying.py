"""Choosing which saved changes one `apply` writes, and telling the user about the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.policy.model import load_policy
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.changes.writeback import Plan, Writer
from envbuild_runtime.workspace.content_store import Content, FileChange
from envbuild_runtime.workspace.edge import inbound as crossing
from envbuild_runtime.workspace.edge import refusals as rules
from envbuild_runtime.workspace.edge.refusals import Refusal
from envbuild_runtime.workspace.host_folder import Folder

_MOST_REASONS_SHOWN = 10


@dataclass(frozen=True)
class Applied:
    """What one `apply` did."""

    written: tuple[str, ...]
    """Paths that are now as the sandbox left them, deleted ones included."""
    held: tuple[str, ...]
    refused: tuple[Refusal, ...]
    conflicts: tuple[str, ...]


def own_files(home: Home) -> list[Path]:
    """The files that envbuild itself obeys on this host: its settings, its policy, and all that the policy names."""
    files = [home.config, home.data, home.cache, home.settings, home.policy]
    with suppress(EnvbuildError):  # A policy that cannot be read admits nothing.
        files += load_policy(None, home).files
    return files


def choose(
    changes: Sequence[FileChange], named: Collection[str], writer: Writer, host: Folder, content: Content, home: Home
) -> tuple[Plan, set[str], list[Refusal]]:
    """The plan for writing `changes`, the paths that are held back, and the changes that are refused."""
    refused = rules.refusals(changes, content, host)
    barred = {refusal.path for refusal in refused}
    held = crossing.hold_at_apply(changes, host, own_files(home)) - barred
    held = {path for path in held if not paths.is_within(path, named)}
    conflicts: set[str] = set()
    while True:
        held |= crossing.hold_dependants(changes, barred | held | conflicts, named)
        skipped = barred | held | conflicts
        plan = writer.plan(change for change in changes if change.path not in skipped)
        if not plan.conflicts:
            plan.conflicts = sorted(conflicts)
            return plan, held, refused
        conflicts.update(plan.conflicts)


def report_applied(result: Applied, changes_id: str, changes: Sequence[FileChange]) -> None:
    """Warn of everything that was not written, with the reason."""
    reasons = {change.path: change.held for change in changes}
    held = defaultdict(list)
    for path in result.held:
        held[reasons[path] or "the host now ignores or obeys it, or it depends on another change"].append(path)
    if held:
        lines = [f"held back {paths.listed(group)}: {reason}" for reason, group in held.items()]
        if lines[_MOST_REASONS_SHOWN:]:
            lines[_MOST_REASONS_SHOWN:] = [f"`envbuild changes {changes_id}` lists all {len(result.held):,}"]
        progress.warn("\n".join([*lines, f"read them, then name each: envbuild apply {changes_id} --include PATH"]))
    if result.conflicts:
        progress.warn(f"skipped, since the host changed them meanwhile: {paths.listed(result.conflicts)}")
    for reason in sorted({refusal.reason for refusal in result.refused}):
        progress.warn(f"refused {paths.listed([r.path for r in result.refused if r.reason == reason])}: {reason}")
