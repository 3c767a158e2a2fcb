"""How changes are kept: a folder for each id, with `changes.json`, `content`, and `progress.json` once it is used.

A save that is not a sandbox's last also has the file `live`, on which the sandbox holds a lease while it runs. That
file names the save that this one replaced, in case a crash left that behind.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild_core.errors import MalformedError, check_format
from envbuild_core.files import locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.parsing.documents import member, parse_object
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import FileChange, Span, Version
from envbuild_runtime.workspace.edge.refusals import Refusal
from envbuild_runtime.workspace.guest_workspace import Commits

FORMAT = 1
RECORD = "changes.json"
CONTENT = "content"
PROGRESS = "progress.json"
LIVE = "live"

ID = re.compile(r"[0-9a-f]{12}")
SERIES_DIGITS = 8
"""How many of an id's first digits all the saves of one sandbox share."""


@dataclass(frozen=True)
class Origin:
    id: str
    time: str
    workspace: str
    context: Mapping[str, object]
    """What the audit log says of the sandbox: its id, its image and its labels."""


@dataclass(frozen=True)
class Delta:
    files: tuple[FileChange, ...]
    refused: tuple[Refusal, ...] = ()
    left_behind: tuple[Refusal, ...] = ()
    """The first of the new paths that stayed in the guest, as those that git ignores do."""
    removed_folders: tuple[str, ...] = ()
    commits: Commits | None = None
    unsaved: tuple[str, ...] = ()
    """A sentence for each piece of the guest's work that is missing here."""

    def __bool__(self) -> bool:
        return bool(self.files or self.refused or self.commits or self.unsaved)

    def spans(self) -> list[Span]:
        versions = (version for each in self.files for version in (each.old, each.new))
        return [version.span for version in versions if version] + ([self.commits.bundle] if self.commits else [])

    def moved(self, move: Callable[[Span], Span]) -> "Delta":
        """The same, with its bytes in other places."""

        def version(old: Version | None) -> Version | None:
            return old and replace(old, span=move(old.span))

        files = tuple(replace(each, old=version(each.old), new=version(each.new)) for each in self.files)
        commits = self.commits and replace(self.commits, bundle=move(self.commits.bundle))
        return replace(self, files=files, commits=commits)


@dataclass(frozen=True)
class Progress:
    applied: frozenset[str] = frozenset()
    bundled: bool = False


def saved_folder(home: Home) -> Path:
    return home.data / "changes"


def workspace_lock(home: Home, workspace: str) -> AbstractContextManager[None]:
    """Held to save, apply or discard the changes of one workspace. It is not re-entrant."""
    name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    return locked(home.lock_file(f"workspace-{name}"))


def predecessor(folder: Path) -> str | None:
    """The id of the save that the one in `folder` has replaced, if it may still be there."""
    try:
        name = (folder / LIVE).read_text(errors="replace")
    except OSError:
        return None
    return name if ID.fullmatch(name) else None


def successor(folder: Path) -> Path | None:
    """The latest save of the same sandbox, once the one in `folder` has gone."""
    return max(folder.parent.glob(f"{folder.name[:SERIES_DIGITS]}????"), default=None)


def write_record(folder: Path, origin: Origin, delta: Delta) -> None:
    ignored = [each.path for each in delta.left_behind]
    document = {"format": FORMAT, **vars(origin), **vars(delta), "ignored": ignored}
    write_atomic(folder / RECORD, json.dumps(document, default=_fields).encode())


def _fields(value: Any) -> dict[str, object]:
    """One level of a dataclass. `asdict` would copy every level first, which takes ten times as long."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def read_record(folder: Path) -> tuple[Origin, Delta]:
    what = str(folder / RECORD)
    record = _read(folder / RECORD)

    def span(parent: object, key: str) -> Span:
        numbers = [member(member(parent, key, dict, what), name, int, what) for name in ("offset", "size")]
        if not all(0 <= number < 1 << 62 for number in numbers):
            raise MalformedError(f"{what} has no valid `{key}`")
        return Span(*numbers)

    def version(value: object) -> Version | None:
        if value is None:
            return None
        return Version(span(value, "span"), member(value, "mode", int, what), member(value, "is_link", bool, what))

    def change(value: Any) -> FileChange:
        path = paths.check_path(member(value, "path", str, what), what)
        held = None if value.get("held") is None else member(value, "held", str, what)
        moved_to = None if value.get("moved_to") is None else member(value, "moved_to", str, what)
        old, new = version(value.get("old")), version(value.get("new"))
        return FileChange(path, old, new, held, moved_to, kept=value.get("kept") is True)

    def reasons(key: str) -> tuple[Refusal, ...]:
        items = member(record, key, list, what)
        return tuple(Refusal(member(each, "path", str, what), member(each, "reason", str, what)) for each in items)

    # The first release wrote neither reasons for the ignored paths nor a list of what is missing.
    record.setdefault(
        "left_behind", [{"path": path, "reason": "git ignores it"} for path in _strings(record, "ignored", what)]
    )
    record.setdefault("unsaved", [])

    time, workspace = (member(record, key, str, what) for key in ("time", "workspace"))
    origin = Origin(folder.name, time, workspace, member(record, "context", dict, what))
    made = record.get("commits")
    return origin, Delta(
        files=tuple(map(change, member(record, "files", list, what))),
        refused=reasons("refused"),
        left_behind=reasons("left_behind"),
        unsaved=_strings(record, "unsaved", what),
        removed_folders=tuple(paths.check_path(path, what) for path in _strings(record, "removed_folders", what)),
        commits=None
        if made is None
        else Commits(member(made, "count", int, what), _strings(made, "refs", what), span(made, "bundle")),
    )


def write_progress(folder: Path, progress: Progress) -> None:
    document = {"format": FORMAT, "applied": sorted(progress.applied), "bundled": progress.bundled}
    write_atomic(folder / PROGRESS, json.dumps(document).encode())


def read_progress(folder: Path) -> Progress | None:
    try:
        document, what = _read(folder / PROGRESS), str(folder / PROGRESS)
    except FileNotFoundError:
        return None
    return Progress(frozenset(_strings(document, "applied", what)), member(document, "bundled", bool, what))


def _read(file: Path) -> dict[str, Any]:
    document = parse_object(file.read_bytes(), str(file))
    check_format(str(file), document.get("format"), FORMAT)
    return document


def _strings(parent: object, key: str, what: str) -> tuple[str, ...]:
    items = member(parent, key, list, what)
    if not all(isinstance(item, str) for item in items):
        raise MalformedError(f"{what} has no valid `{key}`")
    return tuple(items)
