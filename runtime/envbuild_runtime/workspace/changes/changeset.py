"""What a sandbox changed in its workspace: to look at, to keep for later, and to write back."""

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
from envbuild_runtime.workspace.changes import storage as record
from envbuild_runtime.workspace.changes.applying import Applied, choose, report_applied
from envbuild_runtime.workspace.changes.storage import Delta, Origin, Progress
from envbuild_runtime.workspace.changes.writeback import ConflictError, Writer
from envbuild_runtime.workspace.content_store import Content, FileChange
from envbuild_runtime.workspace.edge.refusals import Refusal
from envbuild_runtime.workspace.guest_workspace import Commits
from envbuild_runtime.workspace.host_folder import Folder

_MOST_PATHS_LOGGED = 200


class Changes:
    """True when there is anything to see. It stays usable after its sandbox has closed."""

    def __init__(
        self,
        origin: Origin,
        delta: Delta,
        content: Content,
        *,
        home: Home,
        log: AuditLog,
        on_use: Callable[["Changes"], None] = lambda _: None,
    ) -> None:
        """`on_use` tells a running sandbox that these have been saved, applied or bundled."""
        self.origin = origin
        self._on_use = on_use
        self._delta = delta
        self._content = content
        self._home = home
        self._log = log
        self._folder = record.saved_folder(home) / origin.id
        self._progress = Progress()

    @property
    def id(self) -> str:
        return self.origin.id

    @property
    def files(self) -> tuple[FileChange, ...]:
        """Every change that can be written, those that are held back included."""
        return self._delta.files

    @property
    def refused(self) -> tuple[Refusal, ...]:
        return self._delta.refused

    @property
    def ignored(self) -> tuple[str, ...]:
        """The first hundred new paths that did not come back because git ignores them."""
        return tuple(each.path for each in self.left_behind)

    @property
    def left_behind(self) -> tuple[Refusal, ...]:
        """The paths in `ignored`, each with the reason."""
        return self._delta.left_behind

    @property
    def state(self) -> str:
        """`running` while the sandbox may still replace this save, `interrupted` if it died first, else `complete`."""
        marker = self._folder / record.LIVE
        if is_leased(marker):
            return "running"
        return "interrupted" if marker.exists() else "complete"

    @property
    def unsaved(self) -> tuple[str, ...]:
        """A sentence for each piece of the sandbox's work that is missing here, or may be."""
        if self.state != "interrupted":
            return self._delta.unsaved
        cut_short = f"the sandbox ended before its last save, so work after {self.origin.time[:19]}Z may not be saved"
        return (*self._delta.unsaved, cut_short)

    @property
    def commits(self) -> Commits | None:
        return self._delta.commits

    @property
    def applied(self) -> frozenset[str]:
        """The paths that have been written so far, by any process."""
        return self._refresh().applied

    @property
    def is_bundled(self) -> bool:
        """Whether the commits have been written to a bundle, by any process."""
        return self._refresh().bundled

    @property
    def is_pending(self) -> bool:
        """Whether it holds a file that was never written, or commits that were never taken out."""
        done = self._refresh()
        return any(each.path not in done.applied for each in self.files) or bool(self.commits and not done.bundled)

    def __bool__(self) -> bool:
        return bool(self._delta)

    def __repr__(self) -> str:
        return f"<Changes {self.id}: {self.summary}>"

    @property
    def summary(self) -> str:
        statuses = Counter(change.status for change in self.files)
        parts = [f"{statuses[status]:,} {status}" for status in ("added", "modified", "deleted") if statuses[status]]
        if held := sum(change.held is not None for change in self.files):
            parts[-1] += f" ({held:,} held back)"
        parts += [f"{len(self.refused):,} refused"] if self.refused else []
        parts += [count(self.commits.count, "commit")] if self.commits else []
        return (", ".join(parts) or "no changes") + (" (incomplete)" if self._delta.unsaved else "")

    @property
    def patch(self) -> str:
        """All of `files` as a patch for `git apply`, held-back ones too."""
        from envbuild_runtime.workspace.changes.patch import joined

        return joined(self.iter_patch())

    def iter_patch(self, *, relative: bool = False) -> Iterator[str]:
        """The patch in pieces. As in `git diff`, paths start at the repository's top, unless `relative`."""
        from envbuild_runtime.workspace.changes.patch import place_in_repository, render

        prefix = "" if relative else place_in_repository(Path(self.origin.workspace))
        for change in self.files:
            yield from render(replace(change, path=paths.join(prefix, change.path)), self._content)

    def to_json(self) -> dict[str, Any]:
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
            "commits": commits and {"count": commits.count, "refs": list(commits.refs)},
        }

    def save(self) -> None:
        """Keep these for `envbuild changes` and `envbuild apply`."""
        with self._locked():
            self._save()
        self._on_use(self)

    def apply(self, include: Iterable[str | os.PathLike[str]] = (), *, skip_conflicts: bool = False) -> Applied:
        """Write the changes into the workspace, and of the held-back ones those that `include` names.

        A file that the host changed meanwhile raises `ConflictError` and nothing is written, unless `skip_conflicts`.
        """
        named = {self._named(path) for path in ([include] if isinstance(include, str | os.PathLike) else include)}
        if not self:
            return Applied((), (), (), ())
        try:
            with self._locked():
                self._save()
                result = self._apply(named, skip_conflicts)
        except OSError as error:
            later = f"put that right, then run `envbuild apply {self.id}`" if self._folder.exists() else None
            place = printable(str(error.filename or self.origin.workspace))
            raise HostError(f"cannot write {place}: {error.strerror}", hint=later) from None
        finally:
            self._on_use(self)
        report_applied(result, self.id, self.files)
        return result

    def write_bundle(self, path: str | os.PathLike[str]) -> None:
        """Write the guest's commits as a file that `git fetch` reads."""
        if self.commits is None:
            raise InputError(f"changes {self.id} hold no commits")
        try:
            with replacing(Path(path)) as file:
                file.writelines(self._content.pieces(self.commits.bundle))
        except OSError as error:
            raise HostError(f"cannot write {path}: {error.strerror}") from None
        with self._locked():
            self._advance(replace(self._refresh(), bundled=True))
        self._on_use(self)

    def discard(self) -> None:
        """Remove the saved copy, if there is one."""
        with self._locked(), self._home.scratch() as bin_, suppress(FileNotFoundError):
            self._refresh()
            Writer(Folder(Path(self.origin.workspace)), self._content, self.id).clear_up(self.files)
            if earlier := record.predecessor(self._folder):
                remove_tree(self._folder.with_name(earlier))
            self._folder.rename(bin_ / self.id)

    def _locked(self) -> AbstractContextManager[None]:
        return record.workspace_lock(self._home, self.origin.workspace)

    def _refresh(self) -> Progress:
        self._progress = record.read_progress(self._folder) or self._progress
        return self._progress

    def _advance(self, done: Progress) -> None:
        self._progress = done
        if self._folder.exists():
            record.write_progress(self._folder, done)

    def _save(self) -> None:
        if self._folder.exists():
            return
        check_not_replaced(self._folder)
        with self._home.scratch() as folder:
            fd = os.open(folder / record.CONTENT, os.O_RDWR | os.O_CREAT, 0o600)
            kept = Content(fd)
            record.write_record(folder, self.origin, self._delta.moved(lambda s: kept.add(self._content.pieces(s))))
            record.write_progress(folder, self._progress)
            os.fsync(fd)
            self._folder.parent.mkdir(exist_ok=True)
            folder.rename(self._folder)
        self._log.record("changes", changes=self.id, workspace=self.origin.workspace, summary=self.summary)

    def _named(self, given: str | os.PathLike[str]) -> str:
        path = os.path.normpath(given).removeprefix(self.origin.workspace + "/")
        if refusal := next((each for each in self.refused if each.path == path), None):
            raise InputError(f"{printable(path)} is never written back: {refusal.reason}")
        if not any(paths.is_within(change.path, {path}) for change in self.files):
            held = [change.path for change in self.files if change.held]
            hint = f"held back: {paths.listed(held)}" if held else "nothing is held back"
            raise InputError(f"changes {self.id} have no file or folder `{printable(path)}`", hint=hint)
        return path

    def _apply(self, named: set[str], skip_conflicts: bool) -> Applied:
        root = Path(self.origin.workspace)
        if not root.is_dir() or root.resolve() != root:
            raise InputError(
                f"the workspace {root} has gone or moved", hint=f"take a patch: envbuild changes {self.id} --patch"
            )
        host, done = Folder(root), self._refresh()
        writer = Writer(host, self._content, self.id)
        waiting = [change for change in self.files if change.path not in done.applied]
        writer.clear_up(waiting)
        plan, held, refused = choose(waiting, named, writer, host, self._content, self._home)
        stopped = bool(plan.conflicts) and not skip_conflicts
        written = [] if stopped else sorted(plan.done + [change.path for change in plan.removals + plan.writes])
        result = Applied(tuple(written), tuple(sorted(held)), (*self.refused, *refused), tuple(plan.conflicts))
        self._record(result)
        if stopped:
            hint = (
                f"nothing was written; write the rest with `envbuild apply {self.id} --skip-conflicts`, "
                f"or merge the output of `envbuild changes {self.id} --patch`"
            )
            raise ConflictError(plan.conflicts, hint)
        writer.carry_out(plan, self._delta.removed_folders)
        self._advance(replace(done, applied=done.applied | set(written)))
        return result

    def _record(self, result: Applied) -> None:
        """Logged before the first write, so that no write goes unlogged."""
        lists = {**vars(result), "refused": [refusal.path for refusal in result.refused]}
        self._log.record(
            "apply",
            changes=self.id,
            workspace=self.origin.workspace,
            counts={name: len(items) for name, items in lists.items()},
            **{name: items[:_MOST_PATHS_LOGGED] for name, items in lists.items()},
        )


def check_not_replaced(folder: Path) -> None:
    """Raise if the save that was in `folder` has given way to a later one, which the user has not reviewed."""
    if later := record.successor(folder):
        raise InputError(
            f"the sandbox has saved again since {folder.name}", hint=f"review the latest: envbuild changes {later.name}"
        )
