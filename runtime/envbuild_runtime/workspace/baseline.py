"""The host's record of what the guest was given."""

from dataclasses import dataclass, field

from envbuild_runtime.workspace.datatypes import FileVersion


@dataclass
class Baseline:
    """The workspace as it was copied in, with which the guest's files are compared.

    Applying a change while the sandbox runs updates it, so that later changes build on that one. A repository is named
    by its top-level folder.
    """

    files: dict[str, FileVersion] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    repositories: dict[str, list[str]] = field(default_factory=dict)
    """For each repository whose history went in, the tracked files that were left out, relative to the repository."""
    no_history: dict[str, str] = field(default_factory=dict)
    """For each repository whose history was left out, the reason."""
    stashes: dict[str, str | None] = field(default_factory=dict)
    """For each repository that has a stash, how git stores the secrets in it: `loose`, `packed`, or None for none."""
    installed: set[str] = field(default_factory=set)
    """The paths that the image has in the workspace and the host does not, such as a project's `node_modules`."""
