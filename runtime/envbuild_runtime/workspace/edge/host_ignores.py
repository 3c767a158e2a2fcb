"""Reads the host's ignore rules in the two cases that the packer's walk does not cover.

Those are the rules in folders above the workspace, and the rules as they are later, when changes are applied.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.git.repository import HostRepository
from envbuild_runtime.workspace.gitignore import IgnoreMatcher, IgnorePatterns, IgnoreRules
from envbuild_runtime.workspace.host_folder import HostFolder


def inherited_rules(root: Path, repository: HostRepository) -> list[tuple[str, IgnorePatterns]] | None:
    """Return the rules of `repository` that apply in its subfolder `root`, or None if they ignore all of `root`.

    The result is in the form of a value of `IgnoreRules.repositories`.
    """
    inside = root.relative_to(repository.top).as_posix()
    outer = IgnoreRules(repositories={"": [("", patterns) for patterns in repository.excludes()]})
    for folder in paths.parents(inside):
        outer.files[folder] = _read_gitignore(HostFolder(repository.top), folder)
    if IgnoreMatcher(outer).covers(inside, True):
        return None
    inherited = [(paths.relative(folder, inside), patterns) for folder, patterns in outer.files.items()]
    return inherited + [(inside, patterns) for _, patterns in outer.repositories[""]]


def current_rules(host: HostFolder, files: Iterable[str]) -> IgnoreRules:
    """Return the ignore rules that apply to `files`, as they are on the host now."""
    rules = IgnoreRules()
    if host.stat(".git") is None and (outer := HostRepository.around(host.root)):
        rules.repositories[""] = inherited_rules(host.root, outer) or []
    for folder in {folder for path in files for folder in paths.parents(path)}:
        rules.files[folder] = _read_gitignore(host, folder)
        if host.stat(paths.join(folder, ".git")):
            with suppress(MalformedError, OSError):
                rules.repositories[folder] = [
                    ("", patterns) for patterns in HostRepository.at(host.root / folder).excludes()
                ]
    return rules


def _read_gitignore(top: HostFolder, folder: str) -> IgnorePatterns:
    return IgnorePatterns.from_bytes(top.read(paths.join(folder, ".gitignore"), limits.MAX_GIT_FILE_BYTES))
