"""How changes are kept: a folder for each id, with `changes.json`, `content`, and `progress.json` once it is used."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from envbuild_core.documents import member, parse_object
from envbuild_core.errors import MalformedError, check_format
from envbuild_core.files import write_atomic
from envbuild_core.home import Home
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content import FileChange, Span, Version
from envbuild_runtime.workspace.guest import Commits
from envbuild_runtime.workspace.rules import Refusal

FORMAT = 1
RECORD = "changes.json"
CONTENT = "content"
PROGRESS = "progress.json"

ID = re.compile(r"[0-9a-f]{12}")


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
    ignored: tuple[str, ...] = ()
    """The first of the new paths that stayed in the guest because git ignores them."""
    removed_folders: tuple[str, ...] = ()
    commits: Commits | None = None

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


def write_record(folder: Path, origin: Origin, delta: Delta) -> None:
    write_atomic(folder / RECORD, json.dumps({"format": FORMAT, **vars(origin), **asdict(delta)}).encode())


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
        return FileChange(path, version(value.get("old")), version(value.get("new")), held)

    time, workspace = (member(record, key, str, what) for key in ("time", "workspace"))
    origin = Origin(folder.name, time, workspace, member(record, "context", dict, what))
    made = record.get("commits")
    return origin, Delta(
        files=tuple(map(change, member(record, "files", list, what))),
        refused=tuple(
            Refusal(member(each, "path", str, what), member(each, "reason", str, what))
            for each in member(record, "refused", list, what)
        ),
        ignored=_strings(record, "ignored", what),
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
