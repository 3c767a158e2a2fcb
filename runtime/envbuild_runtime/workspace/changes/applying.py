"""Chooses which changes one `apply` writes, and records and reports the outcome."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from envbuild_attest.policy import load_policy
from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.text import printable
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.changes.writeback import HostWriter, WritePlan
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import ApplyResult, ChangesOrigin, ExcludedPath, FileChange, WorkspaceDiff
from envbuild_runtime.workspace.edge import refusals
from envbuild_runtime.workspace.edge.outbound import blocked_changes, held_at_apply
from envbuild_runtime.workspace.host_folder import HostFolder

_MAX_REASONS_SHOWN = 10
_MAX_PATHS_LOGGED = 200


def envbuild_files(home: Home) -> list[Path]:
    """Return the host paths that envbuild itself acts on: its folders, settings and policy, and the policy's files."""
    files = [home.config, home.data, home.cache, home.settings, home.policy]
    with suppress(EnvbuildError):  # A policy that cannot be read admits nothing.
        files += load_policy(None, home).files
    return files


def included_path(given: str | os.PathLike[str], origin: ChangesOrigin, diff: WorkspaceDiff) -> str:
    """Return a path from `--include` relative to the workspace. Raises `InputError` unless it names a change."""
    path = os.path.normpath(given).removeprefix(origin.workspace + "/")
    for refusal in diff.refused:
        if refusal.path == path:
            raise InputError(f"{printable(path)} is never written back: {refusal.reason}")
    if not any(paths.is_within(change.path, {path}) for change in diff.files):
        held = [change.path for change in diff.files if change.held]
        hint = f"held back: {paths.format_list(held)}" if held else "nothing is held back"
        raise InputError(f"changes {origin.id} have no file or folder `{printable(path)}`", hint=hint)
    return path


def choose_writes(
    changes: Sequence[FileChange],
    named: Collection[str],
    writer: HostWriter,
    host: HostFolder,
    content: ContentStore,
    home: Home,
) -> tuple[WritePlan, set[str], list[ExcludedPath]]:
    """Return the plan for writing `changes`, the paths that are held back, and the changes that are refused.

    The rules are checked against the host as it is now. `named` holds the paths that the user gave to `--include`.
    Skipping a conflict can block other changes, so planning repeats until it finds no new conflict.
    """
    refused = refusals.find_refused(changes, content, host)
    refused_paths = {refusal.path for refusal in refused}
    held = held_at_apply(changes, host, envbuild_files(home)) - refused_paths
    held = {path for path in held if not paths.is_within(path, named)}
    conflicts: set[str] = set()
    while True:
        held |= blocked_changes(changes, refused_paths | held | conflicts, named)
        skipped = refused_paths | held | conflicts
        plan = writer.plan(change for change in changes if change.path not in skipped)
        if not plan.conflicts:
            plan.conflicts = sorted(conflicts)
            return plan, held, refused
        conflicts.update(plan.conflicts)


def log_applied(result: ApplyResult, origin: ChangesOrigin, log: AuditLog) -> None:
    """Record `result` in the audit log. Call it before the first write, so that no write goes unlogged."""
    lists = {**vars(result), "refused": [refusal.path for refusal in result.refused]}
    log.record(
        "apply",
        changes=origin.id,
        workspace=origin.workspace,
        counts={name: len(items) for name, items in lists.items()},
        **{name: items[:_MAX_PATHS_LOGGED] for name, items in lists.items()},
    )


def report_applied(result: ApplyResult, changes_id: str, changes: Sequence[FileChange]) -> None:
    """Warn about everything that was not written, with the reason."""
    reasons = {change.path: change.held for change in changes}
    held = defaultdict(list)
    for path in result.held:
        held[reasons[path] or "the host now ignores it or acts on it, or it waits for another change"].append(path)
    if held:
        lines = [f"held back {paths.format_list(group)}: {reason}" for reason, group in held.items()]
        if len(lines) > _MAX_REASONS_SHOWN:
            lines[_MAX_REASONS_SHOWN:] = [f"`envbuild changes {changes_id}` lists all {len(result.held):,}"]
        progress.warn("\n".join([*lines, f"read them, then name each: envbuild apply {changes_id} --include PATH"]))
    if result.conflicts:
        progress.warn(f"skipped, since the host has changed them too: {paths.format_list(result.conflicts)}")
    for reason in sorted({refusal.reason for refusal in result.refused}):
        group = [refusal.path for refusal in result.refused if refusal.reason == reason]
        progress.warn(f"refused {paths.format_list(group)}: {reason}")
