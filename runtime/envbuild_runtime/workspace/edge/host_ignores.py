"""Reading the host's ignore rules from outside a walk of the workspace."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.git.repository import Repository
from envbuild_runtime.workspace.gitignore import IgnoreRules, Ignoring, Patterns
from envbuild_runtime.workspace.host_folder import Folder


def inherited_rules(root: Path, repository: Repository) -> list[tuple[str, Patterns]] | None:
    """The rules of a larger repository that hold in its subfolder `root`. None if it ignores that whole folder."""
    inside = root.relative_to(repository.top).as_posix()
    outer = IgnoreRules(tops={"": [("", patterns) for patterns in repository.excludes()]})
    for folder in paths.parents(inside):
        outer.files[folder] = _read(Folder(repository.top), folder)
    if Ignoring(outer).covers(inside, True):
        return None
    inherited = [(paths.below(folder, inside), patterns) for folder, patterns in outer.files.items()]
    return inherited + [(inside, patterns) for _, patterns in outer.tops[""]]


def present_rules(host: Folder, files: Iterable[str]) -> IgnoreRules:
    """The rules that bear on `files`, as the host has them at this moment."""
    rules = IgnoreRules()
    if host.stat(".git") is None and (outer := Repository.around(host.root)):
        rules.tops[""] = inherited_rules(host.root, outer) or []
    for folder in {folder for path in files for folder in paths.parents(path)}:
        rules.files[folder] = _read(host, folder)
        if host.stat(paths.join(folder, ".git")):
            with suppress(MalformedError, OSError):
                rules.tops[folder] = [("", patterns) for patterns in Repository.at(host.root / folder).excludes()]
    return rules


def _read(top: Folder, folder: str) -> Patterns:
    return Patterns.from_bytes(top.read(paths.join(folder, ".gitignore"), limits.MAX_GIT_FILE_BYTES))
