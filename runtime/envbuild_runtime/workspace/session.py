"""One host folder on its way through one sandbox."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, HostError, InputError
from envbuild_core.home import Home
from envbuild_core.text import printable
from envbuild_runtime.errors import GuestError
from envbuild_runtime.workspace import notices
from envbuild_runtime.workspace.changes.applying import own_files
from envbuild_runtime.workspace.changes.changeset import Changes
from envbuild_runtime.workspace.changes.storage import Delta
from envbuild_runtime.workspace.content_store import Content
from envbuild_runtime.workspace.edge.globs import Glob, Globs
from envbuild_runtime.workspace.edge.inbound import Edge
from envbuild_runtime.workspace.guest_workspace import WORKSPACE, Guest, TransferError, fields
from envbuild_runtime.workspace.live.background_saver import Saver
from envbuild_runtime.workspace.live.save_manager import Keeper
from envbuild_runtime.workspace.live.tracker import Mirror
from envbuild_runtime.workspace.packer import Baseline, Packer
from envbuild_runtime.workspace.tar_writer import Archive

if TYPE_CHECKING:
    from envbuild_runtime.agent.machine import Machine

_STOP_SECONDS = 0.5


class Workspace:
    """A folder that is copied into a guest, followed there, and saved as it changes.

    The patterns are as in `.gitignore`. `obeyed` names more host files whose changes are held back.
    """

    _mirror: Mirror
    _keeper: Keeper

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        deny_read: Iterable[str | Glob] = (),
        allow_read: Iterable[str | Glob] = (),
        keep: Iterable[str | Glob] = (),
        obeyed: Iterable[Path] = (),
        home: Home,
        log: AuditLog,
    ) -> None:
        self.folder = Path(os.path.realpath(os.path.expanduser(folder)))
        self.env: dict[str, str] = {}
        """What the guest's commands need in order to import the project. `copy_in` fills it."""
        self.left_behind = notices.LeftBehind()
        private = (home.config, home.data, home.cache)
        if not self.folder.is_dir():
            raise InputError(f"the workspace {folder} is not a folder")
        if ".git" in self.folder.parts or self.folder in private:
            raise InputError(f"{folder} holds git's or envbuild's own state, so it cannot be a workspace")
        self._edge = Edge(
            self.folder,
            deny_read=Globs("--deny-read", Glob.each(deny_read), self.folder),
            allow_read=Globs("--allow-read", Glob.each(allow_read), self.folder),
            keep=Globs("--keep", Glob.each(keep), self.folder),
            private=private,
        )
        self._edge.obey(obeyed)
        self._home, self._log = home, log
        self._saver: Saver | None = None

    @property
    def saved(self) -> Changes | None:
        """The latest save, unless there is nothing to save."""
        return self._keeper.saved

    def copy_in(self, machine: "Machine") -> None:
        def write(stream: BinaryIO) -> Baseline:
            return Packer(self._edge, Archive(stream), content).pack()

        self._edge.obey(own_files(self._home))
        try:
            content = Content.temporary(self._home.temporary)
            guest = Guest(machine, content)
            baseline, listing = guest.unpack(write)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            raise HostError(f"cannot copy the workspace {self.folder}{place}: {error.strerror}") from None
        if _prepare_repositories(guest, baseline):
            listing = guest.listing()
        self._mirror = Mirror(guest, content, self._edge, baseline, listing)
        self._keeper = Keeper(self._mirror, str(self.folder), self._home, self._log)
        self.env = {"PYTHONPATH": ":".join(_import_roots(baseline))}
        counts = notices.report_left_out(self._edge, baseline)
        self._log.record("workspace", workspace=str(self.folder), files=len(baseline.files), left_out=counts)

    def start_saving(self) -> None:
        """Save in the background from now on. Call it after `copy_in`, and before any command runs."""
        with suppress(TransferError):  # The saver starts the watcher again, and says so if that fails too.
            self._mirror.names.start_watching()
        self._saver = Saver(self._mirror, self._save_in_background)

    def save_soon(self) -> None:
        """Say that a command has ended, so that what it changed is saved without delay. This does not wait."""
        if self._saver:
            self._saver.hurry()

    def save(self) -> Delta:
        """Save everything that has changed so far, and return once it is on disk."""
        self._look(thorough=False)
        return self._save()

    def collect(self, machine: "Machine") -> Changes:
        """What differs between the guest and the host's folder as it was copied, or as it was last applied."""
        if self._mirror.guest.machine is not machine:
            raise InputError("the workspace was not copied into this machine")
        self._look(thorough=True)
        if self._saver:
            self._save()
        return self._keeper.changes(os.urandom(6).hex())

    def close(self, *, discard: bool = False) -> None:
        """End the guest's commands and make the last save, or with `discard` remove the saves.

        If the last save fails, the one before it stays and says so, and the failure is raised.
        """
        complete = False
        try:
            self._stop_commands()
            if not discard:
                self._look(thorough=True)
                for notice in self._save().unsaved:
                    progress.warn(notice)
                notices.report_unused(self._edge.keep, "that the sandbox had")
            complete = True
        except (EnvbuildError, OSError) as error:
            if not discard:
                raise self._failed_to_save(error) from None
        finally:
            self._keeper.close(complete=complete, discard=discard)

    def _stop_commands(self) -> None:
        if self._saver:
            self._saver.stop()
        self._mirror.guest.machine.kill_all()
        while self._saver and not self._saver.join(_STOP_SECONDS):
            self._mirror.guest.machine.kill_all()  # A lane may have started a helper at that very moment.

    def _failed_to_save(self, error: EnvbuildError | OSError) -> EnvbuildError:
        with suppress(EnvbuildError, OSError):
            self._keeper.save([f"the last save failed: {printable(str(error))[:500]}"])
        hint = f"the last save has the work until then: envbuild changes {self.saved.id}" if self.saved else None
        if not self._mirror.guest.machine.running:
            return GuestError("the sandbox stopped before its last workspace changes could be saved", hint=hint)
        if isinstance(error, EnvbuildError):
            error.hint = "; ".join(filter(None, (error.hint, hint))) or None
            return error
        return HostError(f"cannot keep the sandbox's changes: {error.strerror}", hint=hint)

    def _look(self, *, thorough: bool) -> None:
        with _keeping():
            self._mirror.look(thorough=thorough, on_progress=self._save if self._saver else lambda: None)

    def _save(self, problems: Iterable[str] = ()) -> Delta:
        with _keeping():
            delta = self._keeper.save(list(problems))
        self.left_behind.report(delta)
        return delta

    def _save_in_background(self, problems: list[str]) -> None:
        self._save(f"saving failed: {problem}" for problem in problems)


@contextmanager
def _keeping() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HostError(f"cannot keep the sandbox's changes: {error.strerror}") from None


def _prepare_repositories(guest: Guest, baseline: Baseline) -> bool:
    """Make each repository that went in ready for use, and say whether one had to be removed again."""
    removed = False
    for top, secrets in baseline.stashes.items():
        if guest.ask("remove the stash", "remove_stash.sh", top, secrets or ""):
            del baseline.repositories[top]
            baseline.no_history[top] = "its stash may hold secrets, and the image has no git to remove them with"
            removed = True
    if baseline.repositories:
        guest.ask("note where the history ends", "mark_history.sh", *baseline.repositories)
    for top, missing in baseline.repositories.items():
        if missing:
            with suppress(TransferError):  # A file in the middle of a merge cannot be marked.
                guest.ask("mark the files that were left out", "mark_left_out.sh", top, request=fields(missing))
    return removed


def _import_roots(baseline: Baseline) -> list[str]:
    """`src` comes first when it holds Python code and is not itself a package."""
    has_code = any(path.startswith("src/") and path.endswith(".py") for path in baseline.files)
    return [f"{WORKSPACE}/src", WORKSPACE] if has_code and "src/__init__.py" not in baseline.files else [WORKSPACE]
