"""One host folder on its way through one sandbox."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from envbuild_core import progress
from envbuild_core.audit import AuditLog
from envbuild_core.errors import HostError, InputError
from envbuild_core.home import Home
from envbuild_runtime.workspace import pack, paths
from envbuild_runtime.workspace.archive import Archive
from envbuild_runtime.workspace.changes import Changes
from envbuild_runtime.workspace.compare import Comparison, Seen
from envbuild_runtime.workspace.content import Content
from envbuild_runtime.workspace.folder import Folder
from envbuild_runtime.workspace.guest import WORKSPACE, Guest, TransferError, entries
from envbuild_runtime.workspace.pack import Baseline, Packer
from envbuild_runtime.workspace.patterns import Patterns
from envbuild_runtime.workspace.record import Origin

if TYPE_CHECKING:
    from envbuild_runtime.machine import Machine


@dataclass
class _Copy:
    guest: Guest
    content: Content
    baseline: Baseline
    seen: Seen
    handed_out: list[tuple[Changes, set[str]]] = field(default_factory=list)
    """Earlier changes, each with those of its paths that the baseline has caught up with."""


class Workspace:
    """`deny_read` holds patterns as in `.gitignore`; `obeyed` names more host files whose changes are held back."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        deny_read: Iterable[str] = (),
        obeyed: Iterable[Path] = (),
        home: Home,
        log: AuditLog,
    ) -> None:
        self.folder = Path(os.path.realpath(os.path.expanduser(folder)))
        self.env: dict[str, str] = {}
        """What the guest's commands need in order to import the project. `copy_in` fills it."""
        self._private = (home.config, home.data, home.cache)
        if not self.folder.is_dir():
            raise InputError(f"the workspace {folder} is not a folder")
        if ".git" in self.folder.parts or self.folder in self._private:
            raise InputError(f"{folder} holds git's or envbuild's own state, so it cannot be a workspace")
        self._deny_read = Patterns(map(self._anchored, [deny_read] if isinstance(deny_read, str) else deny_read))
        self._obeyed = [Path(os.path.realpath(path)) for path in (*obeyed, *self._private)]
        self._home = home
        self._log = log
        self._lock = threading.Lock()
        self._copy: _Copy | None = None

    def copy_in(self, machine: "Machine") -> None:
        def write(stream: BinaryIO) -> Baseline:
            return Packer(self.folder, Archive(stream), content, self._deny_read, self._private).pack(self._obeyed)

        try:
            content = Content.temporary(self._home.temporary)
            guest = Guest(machine, content)
            baseline, listing = guest.unpack(write)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            raise HostError(f"cannot copy the workspace {self.folder}{place}: {error.strerror}") from None
        for repository, missing in baseline.repositories.items():
            if missing:
                with suppress(TransferError):  # a file in the middle of a merge cannot be marked
                    guest.hide(repository, missing)
        seen = {e.path: (e.stamp, baseline.files[e.path]) for e in entries(listing) if e.path in baseline.files}
        self._copy = _Copy(guest, content, baseline, seen)
        self.env = {"PYTHONPATH": ":".join(_import_roots(baseline))}
        self._report(baseline)

    def collect(self, machine: "Machine") -> Changes:
        """What differs between the guest and the host's folder as it was copied, or as it was last applied."""
        copy = self._copy
        if copy is None or copy.guest.machine is not machine:
            raise InputError("the workspace was not copied into this machine")
        with self._lock:
            _catch_up(copy)
            try:
                delta = Comparison(copy.guest, copy.baseline, copy.seen, copy.content, Folder(self.folder)).delta()
            except OSError as error:
                raise HostError(f"cannot keep the sandbox's changes: {error.strerror}") from None
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            origin = Origin(os.urandom(6).hex(), now, str(self.folder), self._log.context)
            changes = Changes(origin, delta, copy.content, home=self._home, log=self._log)
            copy.handed_out += [(changes, set())] if changes.files else []
        return changes

    def _anchored(self, pattern: str) -> str:
        """A pattern as a shell completes it, `./secrets` or with the workspace's whole path, means that place."""
        sign, rest = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        for start in ("./", f"{self.folder}/", f"{WORKSPACE}/"):
            if rest.startswith(start):
                return f"{sign}/{rest.removeprefix(start)}"
        return "\\" + pattern if pattern.startswith("#") else pattern

    def _report(self, baseline: Baseline) -> None:
        by_reason = defaultdict(list)
        for path, reason in baseline.left_out.items():
            by_reason[reason].append(path)
        for reason, left in by_reason.items():
            progress.note(f"Left out of the workspace ({reason}): {paths.listed(left)}")
        for top, reason in baseline.no_history.items():
            progress.note(f"Left out the git history of {paths.listed([top or 'the workspace'])}: {reason}")
        secret = {path for reason in (pack.CREDENTIAL, pack.DENIED) for path in by_reason.get(reason, ())}
        tracked = (paths.join(top, path) for top, missing in baseline.repositories.items() for path in missing)
        if exposed := sorted(path for path in tracked if paths.is_within(path, secret)):
            progress.warn(
                f"git tracks {paths.listed(exposed)}, so the guest can read what was committed from the history\n"
                "leave the history out too with --deny-read .git"
            )
        counts = {reason: len(left) for reason, left in by_reason.items()}
        self._log.record("workspace", workspace=str(self.folder), files=len(baseline.files), left_out=counts)


def _catch_up(copy: _Copy) -> None:
    """What has been applied is the host's content from now on."""
    for changes, known in copy.handed_out:
        fresh = changes.applied - known
        known |= fresh
        for change in changes.files if fresh else ():
            if change.path in fresh and change.written:
                copy.baseline.files[change.path] = change.written
                copy.baseline.folders.update(paths.parents(change.path)[:-1])
            elif change.path in fresh:
                copy.baseline.files.pop(change.path, None)


def _import_roots(baseline: Baseline) -> list[str]:
    """`src` comes first when it holds Python code and is not itself a package."""
    has_code = any(path.startswith("src/") and path.endswith(".py") for path in baseline.files)
    return [f"{WORKSPACE}/src", WORKSPACE] if has_code and "src/__init__.py" not in baseline.files else [WORKSPACE]
