"""The immutable values that describe a sandbox's changes.

All but `WorkspaceDiff` are part of the public API, through `Changes`. Their field names are also the keys in a saved
`changes.json` and in the command line's JSON, so a field cannot be renamed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True, weakref_slot=True)
class ContentSpan:
    """A range of bytes in the file that stores the content of a set of changes."""

    offset: int
    """Where the range starts in that file."""
    size: int
    """The number of bytes."""


@dataclass(frozen=True, slots=True)
class FileVersion:
    """A file or a symbolic link as it was at one time."""

    span: ContentSpan
    """Where its content is stored. A link's content is its target."""
    mode: int
    """Its permission bits, such as `0o644`."""
    is_link: bool = False


@dataclass(frozen=True, slots=True)
class FileChange:
    """One file or symbolic link that the sandbox added, modified or deleted."""

    path: str
    """Its path relative to the workspace."""
    old: FileVersion | None
    """The host's version, or None if the sandbox added the file."""
    new: FileVersion | None
    """The sandbox's version, or None if the sandbox deleted the file."""
    held: str | None = None
    """Why the change is held back until the user names it, or None if it is not held back."""
    moved_to: str | None = None
    """The path to which the sandbox moved the old content. This change is written only if that one is."""
    kept: bool = False
    """Whether a new file is written even if the host's git ignores it, because `--keep` names it or git tracks it."""

    @property
    def status(self) -> str:
        """The kind of change: `added`, `modified` or `deleted`."""
        if self.old is None:
            return "added"
        return "deleted" if self.new is None else "modified"

    @property
    def written(self) -> FileVersion | None:
        """The version that `apply` writes: `new`, but writable by everyone only if the host's file already was."""
        if self.new is None or self.new.is_link:
            return self.new
        was_world_writable = self.old is not None and not self.old.is_link and self.old.mode & 0o002
        return FileVersion(self.new.span, self.new.mode & (0o777 if was_world_writable else 0o775))


@dataclass(frozen=True)
class ExcludedPath:
    """A path in the sandbox that is not written back to the host, with the reason."""

    path: str
    """The path relative to the workspace."""
    reason: str
    """An explanation for people to read."""


@dataclass(frozen=True)
class CommitBundle:
    """The git commits that were made in the sandbox. `Changes.write_bundle` writes them to a file.

    The count and the refs come from the guest, and the host does not check them against the bundle's objects.
    """

    count: int
    """The number of new commits. A stash counts as one."""
    refs: tuple[str, ...]
    """The refs in the bundle, such as `HEAD` and `refs/heads/main`."""
    bundle: ContentSpan
    """Where the bundle's bytes are stored."""


@dataclass(frozen=True)
class ChangesOrigin:
    """Which sandbox and workspace a set of changes came from, and when."""

    id: str
    """The id of the changes, which is twelve hexadecimal digits."""
    time: str
    """When the changes were collected, as an ISO 8601 time in UTC."""
    workspace: str
    """The absolute path of the host's folder."""
    context: Mapping[str, object]
    """The sandbox's fields in the audit log: its id, its image and its labels."""


@dataclass(frozen=True)
class WorkspaceDiff:
    """The differences between the guest's workspace and the baseline at one moment. It is false if it is empty."""

    files: tuple[FileChange, ...]
    refused: tuple[ExcludedPath, ...] = ()
    left_behind: tuple[ExcludedPath, ...] = ()
    """The first hundred new paths that stayed in the guest, usually because git ignores them."""
    removed_folders: tuple[str, ...] = ()
    commits: CommitBundle | None = None
    unsaved: tuple[str, ...] = ()
    """A sentence for each piece of the guest's work that is missing here."""

    def __bool__(self) -> bool:
        return bool(self.files or self.refused or self.commits or self.unsaved)

    def spans(self) -> list[ContentSpan]:
        """Return every span of content that this diff refers to."""
        spans = [version.span for change in self.files for version in (change.old, change.new) if version]
        if self.commits:
            spans.append(self.commits.bundle)
        return spans

    def map_spans(self, convert: Callable[[ContentSpan], ContentSpan]) -> "WorkspaceDiff":
        """Return this diff with each span replaced by `convert(span)`, as when its content is copied elsewhere."""

        def converted(version: FileVersion | None) -> FileVersion | None:
            return replace(version, span=convert(version.span)) if version else None

        files = tuple(replace(change, old=converted(change.old), new=converted(change.new)) for change in self.files)
        commits = replace(self.commits, bundle=convert(self.commits.bundle)) if self.commits else None
        return replace(self, files=files, commits=commits)


@dataclass(frozen=True)
class ApplyResult:
    """What one call of `Changes.apply` wrote, and what it did not. Paths are relative to the workspace."""

    written: tuple[str, ...]
    """The paths that are now as the sandbox left them, including deleted ones."""
    held: tuple[str, ...]
    """The paths that were held back. Name one in `include` to write it."""
    refused: tuple[ExcludedPath, ...]
    """The paths that are never written, because they break a safety rule or a limit."""
    conflicts: tuple[str, ...]
    """The paths that were skipped because the host had changed them too."""
