"""`Changes`, the public view of what a sandbox changed in its workspace."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import HostError, InputError
from envbuild_core.files import is_leased, remove_tree, replacing
from envbuild_core.home import Home
from envbuild_core.text import count, printable
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.changes import storage
from envbuild_runtime.workspace.changes.applying import choose_writes, included_path, log_applied, report_applied
from envbuild_runtime.workspace.changes.storage import ApplyProgress
from envbuild_runtime.workspace.changes.writeback import ConflictError, HostWriter
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import (
    ApplyResult,
    ChangesOrigin,
    CommitBundle,
    ExcludedPath,
    FileChange,
    WorkspaceDiff,
)
from envbuild_runtime.workspace.host_folder import HostFolder


class Changes:
    """The files and commits that a sandbox changed in its workspace, as they were at one moment.

    Get one from `Sandbox.changes()` or `Sandbox.saved_changes`. Review it with `files` or `patch`, and write it to the
    host's folder with `apply`. It stays usable after the sandbox has closed. It is false if it has no changed file,
    refused path, commit or notice of unsaved work.
    """

    def __init__(
        self,
        origin: ChangesOrigin,
        diff: WorkspaceDiff,
        content: ContentStore,
        *,
        home: Home,
        log: AuditLog,
        on_use: Callable[["Changes"], None] = lambda _: None,
    ) -> None:
        """For envbuild's own use. `on_use` tells a running sandbox that these were saved, applied or bundled."""
        self.origin = origin
        """Which sandbox and workspace these changes came from, and when."""
        self._on_use = on_use
        self._diff = diff
        self._content = content
        self._home = home
        self._log = log
        self._folder = storage.saves_folder(home) / origin.id
        self._progress = ApplyProgress()

    @property
    def id(self) -> str:
        """The id by which `envbuild changes` and `envbuild apply` find these changes once they are saved."""
        return self.origin.id

    @property
    def files(self) -> tuple[FileChange, ...]:
        """Every change that can be written, sorted by path. It includes those that are held back."""
        return self._diff.files

    @property
    def refused(self) -> tuple[ExcludedPath, ...]:
        """The paths that are never written, such as a link that leaves the workspace, each with the reason."""
        return self._diff.refused

    @property
    def ignored(self) -> tuple[str, ...]:
        """The paths in `left_behind`, without the reasons."""
        return tuple(each.path for each in self.left_behind)

    @property
    def left_behind(self) -> tuple[ExcludedPath, ...]:
        """The first hundred new paths that stayed in the sandbox, usually because git ignores them, with reasons."""
        return self._diff.left_behind

    @property
    def state(self) -> str:
        """The state of this save: `running`, `interrupted` or `complete`.

        `running` means that the sandbox is alive and may replace this save with a later one. `interrupted` means that
        the sandbox ended before its last save, so its latest work may be missing.
        """
        marker = self._folder / storage.LIVE
        if is_leased(marker):
            return "running"
        return "interrupted" if marker.exists() else "complete"

    @property
    def unsaved(self) -> tuple[str, ...]:
        """A sentence for each piece of the sandbox's work that is, or may be, missing from these changes."""
        if self.state != "interrupted":
            return self._diff.unsaved
        cut_short = f"the sandbox ended before its last save, so work after {self.origin.time[:19]}Z may not be saved"
        return (*self._diff.unsaved, cut_short)

    @property
    def commits(self) -> CommitBundle | None:
        """The git commits that were made in the sandbox, or None if there are none. See `write_bundle`."""
        return self._diff.commits

    @property
    def applied(self) -> frozenset[str]:
        """The paths that `apply` has written so far, in this process or any other."""
        return self._read_progress().applied

    @property
    def is_bundled(self) -> bool:
        """Whether the commits have been written to a bundle, in this process or any other."""
        return self._read_progress().bundled

    @property
    def is_pending(self) -> bool:
        """Whether any file has yet to be applied, or the commits have yet to be written to a bundle."""
        done = self._read_progress()
        return any(each.path not in done.applied for each in self.files) or bool(self.commits and not done.bundled)

    def __bool__(self) -> bool:
        return bool(self._diff)

    def __repr__(self) -> str:
        return f"<Changes {self.id}: {self.summary}>"

    @property
    def summary(self) -> str:
        """The counts in one line, such as `2 added, 1 modified (1 held back), 1 commit`."""
        statuses = Counter(change.status for change in self.files)
        parts = [f"{statuses[status]:,} {status}" for status in ("added", "modified", "deleted") if statuses[status]]
        if held := sum(change.held is not None for change in self.files):
            parts[-1] += f" ({held:,} held back)"
        if self.refused:
            parts.append(f"{len(self.refused):,} refused")
        if self.commits:
            parts.append(count(self.commits.count, "commit"))
        text = ", ".join(parts) or "no changes"
        return f"{text} (incomplete)" if self._diff.unsaved else text

    @property
    def patch(self) -> str:
        """All of `files`, including held-back ones, as a patch for `git apply`.

        Raises `EnvbuildError` if the patch is too large to hold in memory. `iter_patch` has no such limit.
        """
        from envbuild_runtime.workspace.changes.patch import joined

        return joined(self.iter_patch())

    @property
    def relative_patch(self) -> str:
        """The same as `patch`, but with paths from the workspace even if that is a subfolder of a git repository."""
        from envbuild_runtime.workspace.changes.patch import joined

        return joined(self.iter_patch(relative=True))

    def iter_patch(self, *, relative: bool = False) -> Iterator[str]:
        """Yield the patch in pieces.

        As in `git diff`, paths start at the top of the repository. With `relative`, they start at the workspace.
        """
        from envbuild_runtime.workspace.changes.patch import place_in_repository, render

        prefix = "" if relative else place_in_repository(Path(self.origin.workspace))
        for change in self.files:
            yield from render(replace(change, path=paths.join(prefix, change.path)), self._content)

    def to_json(self) -> dict[str, Any]:
        """Return the description that `envbuild changes --json` prints. It does not include the files' content."""
        applied, commits = self.applied, self.commits
        return {
            "id": self.id,
            "time": self.origin.time,
            "workspace": self.origin.workspace,
            **{key: self.origin.context.get(key) for key in ("sandbox", "image", "labels")},
            "summary": self.summary,
            "pending": self.is_pending,
            "files": [
                {"path": each.path, "status": each.status, "held": each.held, "applied": each.path in applied}
                for each in self.files
            ],
            "refused": [asdict(refusal) for refusal in self.refused],
            "ignored": list(self.ignored),
            "left_behind": [asdict(each) for each in self.left_behind],
            "state": self.state,
            "unsaved": list(self.unsaved),
            "commits": {"count": commits.count, "refs": list(commits.refs)} if commits else None,
        }

    def save(self) -> None:
        """Store these changes on disk for `envbuild changes` and `envbuild apply`, unless they are stored already."""
        with self._locked():
            self._save()
        self._on_use(self)

    def apply(self, include: Iterable[str | os.PathLike[str]] = (), *, skip_conflicts: bool = False) -> ApplyResult:
        """Write the changes to the host's folder, and return what was and was not written.

        Changes to files that the host acts on, such as git hooks, are held back unless `include` names them or a folder
        that holds them. Naming a refused or unchanged path raises `InputError`.

        If the host has also changed one of the files, this raises `ConflictError` and writes nothing. With
        `skip_conflicts` it writes the others. A failure while writing is undone and raises `HostError`. The changes are
        saved first, and a later call writes only what remains.
        """
        if isinstance(include, str | os.PathLike):
            include = [include]
        named = {included_path(path, self.origin, self._diff) for path in include}
        if not self:
            return ApplyResult((), (), (), ())
        try:
            with self._locked():
                self._save()
                result = self._apply(named, skip_conflicts)
        except OSError as error:
            later = f"fix that, then run `envbuild apply {self.id}`" if self._folder.exists() else None
            place = printable(str(error.filename or self.origin.workspace))
            raise HostError(f"cannot write {place}: {error.strerror}", hint=later) from None
        finally:
            self._on_use(self)
        report_applied(result, self.id, self.files)
        return result

    def write_bundle(self, path: str | os.PathLike[str]) -> None:
        """Write the sandbox's commits to `path` as a bundle for `git fetch`. Raises `InputError` if there are none."""
        if self.commits is None:
            raise InputError(f"changes {self.id} hold no commits")
        try:
            with replacing(Path(path)) as file:
                file.writelines(self._content.pieces(self.commits.bundle))
        except OSError as error:
            raise HostError(f"cannot write {path}: {error.strerror}") from None
        with self._locked():
            self._write_progress(replace(self._read_progress(), bundled=True))
        self._on_use(self)

    def discard(self) -> None:
        """Delete the saved copy of these changes, if there is one. Files that were already applied stay as they are."""
        with self._locked(), self._home.scratch() as trash, suppress(FileNotFoundError):
            self._read_progress()  # Keeps `applied` correct once the folder has gone.
            writer = HostWriter(HostFolder(Path(self.origin.workspace)), self._content, self.id)
            writer.remove_temporary_files(self.files)
            if earlier := storage.predecessor(self._folder):
                remove_tree(self._folder.with_name(earlier))
            self._folder.rename(trash / self.id)

    def _locked(self) -> AbstractContextManager[None]:
        return storage.workspace_lock(self._home, self.origin.workspace)

    def _read_progress(self) -> ApplyProgress:
        self._progress = storage.read_progress(self._folder) or self._progress
        return self._progress

    def _write_progress(self, done: ApplyProgress) -> None:
        self._progress = done
        if self._folder.exists():
            storage.write_progress(self._folder, done)

    def _save(self) -> None:
        if self._folder.exists():
            return
        storage.check_not_replaced(self._folder)
        storage.write_save(self._home, self.origin, self._diff, self._content, self._progress)
        self._log.record("changes", changes=self.id, workspace=self.origin.workspace, summary=self.summary)

    def _apply(self, named: set[str], skip_conflicts: bool) -> ApplyResult:
        root = Path(self.origin.workspace)
        if not root.is_dir() or root.resolve() != root:
            raise InputError(
                f"the workspace {root} has gone or moved", hint=f"take a patch: envbuild changes {self.id} --patch"
            )
        host, done = HostFolder(root), self._read_progress()
        writer = HostWriter(host, self._content, self.id)
        waiting = [change for change in self.files if change.path not in done.applied]
        writer.remove_temporary_files(waiting)
        plan, held, refused = choose_writes(waiting, named, writer, host, self._content, self._home)
        stopped = bool(plan.conflicts) and not skip_conflicts
        written = [] if stopped else sorted(plan.done + [change.path for change in plan.removals + plan.writes])
        result = ApplyResult(tuple(written), tuple(sorted(held)), (*self.refused, *refused), tuple(plan.conflicts))
        log_applied(result, self.origin, self._log)
        if stopped:
            hint = (
                f"nothing was written; write the rest with `envbuild apply {self.id} --skip-conflicts`, "
                f"or merge the output of `envbuild changes {self.id} --patch`"
            )
            raise ConflictError(plan.conflicts, hint)
        writer.write(plan, self._diff.removed_folders)
        self._write_progress(replace(done, applied=done.applied | set(written)))
        return result
