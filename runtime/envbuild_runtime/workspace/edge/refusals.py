"""What may be written back to the host.

A change is refused, whatever the user asks, when it lies in a `.git` or in a folder that git would take for one,
makes a link that leads out of the workspace or into `.git`, or adds a name that could drive a terminal.
A change is held back, until the user names it, when the host runs or obeys that file on its own.
"""

import os
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cache

from envbuild_core import limits
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import Content, FileChange
from envbuild_runtime.workspace.host_folder import Folder

IN_GIT = "it is in a git folder"

_HELD_NAMES = {
    "git hooks and settings": """
        .githooks .git-hooks .hooks .husky .huskyrc* husky.config.* .pre-commit-config.y*ml prek.toml .lefthook
        lefthook*.y*ml lefthook*.toml lefthook*.json .lefthook*.* .overcommit.yml .lintstagedrc* lint-staged.config.*
        .simple-git-hooks.* .gitconfig .gitmodules .gitattributes .lfsconfig .hg .svn .jj .sl""",
    "a shell's settings": """
        .envrc .envrc.* .direnv .env .env.local .autoenv* .mise mise.toml mise.*.toml .mise*.toml .tool-versions .rvmrc
        .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin
        .ssh .config .gdbinit .lldbinit .pdbrc .rprofile""",
    "an editor's tasks and settings": """
        .vscode *.code-workspace .idea .run .fleet .zed .helix .vim .exrc .vimrc .lvimrc .nvimrc .nvim.lua .lazy.lua
        .dir-locals*.el *.sublime-project .devcontainer .devcontainer.json .gitpod.yml""",
    "an agent's settings": """
        .claude .claude.json claude.md claude.local.md agents.md agents.override.md .agents gemini.md .gemini .codex
        .mcp.json mcp.json .cursor .cursorrules .windsurf .windsurfrules .clinerules .roo .roomodes .continue .kiro
        .amazonq .junie .aider.conf.y*ml .opencode opencode.json opencode.jsonc .goosehints""",
    "a CI workflow": """
        .github .gitlab .gitlab-ci.y*ml .gitea .forgejo .circleci .buildkite .ci .travis.yml .drone.y*ml .cirrus.yml
        .woodpecker .woodpecker.y*ml .tekton .teamcity jenkinsfile azure-pipelines.y*ml bitbucket-pipelines.yml
        appveyor.yml .appveyor.yml cloudbuild.y*ml buildspec.y*ml .readthedocs.y*ml""",
    "code that tools load unasked": """
        .npmrc .yarnrc .yarnrc.yml .yarn .pnpmfile.* .cargo node_modules site-packages pyvenv.cfg __pycache__
        sitecustomize.py usercustomize.py""",
    "an envbuild spec, lock or policy": "envbuild.toml envbuild.lock policy.toml",
}
_SPECS = re.compile(r"(?:.*/)?envs(?:/[^/]*\.(?:toml|lock))?", re.DOTALL)
_GIT_PARTS = {"head", "objects", "refs", "commondir", "config", "config.worktree", "hooks", "info", "packed-refs"}
_DECEPTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MOST_LINKS_FOLLOWED = 64


@dataclass(frozen=True)
class Refusal:
    """A path that is not written back, and why."""

    path: str
    reason: str


def why_held(path: str, obeyed: Container[str] = ()) -> str | None:
    """Why the host would act on `path` unasked. `obeyed` holds more such places, folded."""
    folded = paths.fold(path)
    for name in folded.split("/"):
        if match := _held_names().fullmatch(name):
            return next(reason for n, reason in enumerate(_HELD_NAMES) if match[f"held{n}"] is not None)
    if _SPECS.fullmatch(folded):
        return "an envbuild spec, lock or policy"
    return "a hook, a setting or a spec of this host refers to it" if paths.is_within(folded, obeyed) else None


def why_name_refused(path: str, *, is_new: bool) -> str | None:
    if paths.is_in_git(path):
        return IN_GIT
    if paths.is_too_long(path):
        return "its path is too long"
    return "its name has control characters" if is_new and _DECEPTIVE.search(path) else None


def refusals(changes: Sequence[FileChange], content: Content, host: Folder) -> list[Refusal]:
    """The changes that must not be written. The rest is safe in whole or in any part, on the host as it is now."""
    outcome = _Outcome(changes, content, host)
    reasons = ((change.path, outcome.why_refused(change)) for change in changes)
    return [Refusal(path, reason) for path, reason in reasons if reason]


class _Outcome:
    """Everything that could be in the workspace afterwards: what the host has, and what the changes add."""

    def __init__(self, changes: Sequence[FileChange], content: Content, host: Folder) -> None:
        self._host = host
        self._content = content
        self._added: dict[str, set[str]] = defaultdict(set)
        self._links: dict[str, list[FileChange]] = defaultdict(list)
        self._git_folders: dict[str, bool] = {}
        for change in changes:
            if change.new:
                folded = paths.fold(change.path)
                for folder, name in map(paths.split, (folded, *paths.parents(folded)[:-1])):
                    if name in _GIT_PARTS:
                        self._added[folder].add(name)
                if change.new.is_link:
                    self._links[folded].append(change)

    def why_refused(self, change: FileChange) -> str | None:
        if reason := why_name_refused(change.path, is_new=change.old is None):
            return reason
        if self._is_in_git_folder(change.path):
            return "git would take its folder for a repository"
        return self._why_link_refused(change) if change.new and change.new.is_link else None

    def _is_in_git_folder(self, path: str) -> bool:
        *folders, top = paths.parents(path)
        first = paths.fold(path).partition("/")[0]
        return any(map(self._is_git_folder, folders)) or (first in _GIT_PARTS and self._is_git_folder(top))

    def _is_git_folder(self, folder: str) -> bool:
        if folder not in self._git_folders:
            names = {*map(paths.fold, self._host.names(folder)), *self._added.get(paths.fold(folder), ())}
            self._git_folders[folder] = "head" in names and ("commondir" in names or {"objects", "refs"} <= names)
        return self._git_folders[folder]

    def _target(self, link: FileChange) -> str:
        assert link.new
        return os.fsdecode(self._content.read(link.new.span, limits.MAX_PATH_BYTES))

    def _why_link_refused(self, link: FileChange) -> str | None:
        target = self._target(link)
        if not target or _DECEPTIVE.search(target) or len(os.fsencode(target)) >= limits.MAX_PATH_BYTES:
            return "it is a link whose target is not a plain path"
        # After a name, `..` goes wherever that name leads, which a later change could alter.
        names = [name for name in target.split("/") if name not in ("", ".")]
        if ".." in names[names.count("..") :]:
            return "it is a link with `..` in the middle of its target"
        return self._why_way_refused(paths.split(link.path)[0], target)

    def _why_way_refused(self, start: str, target: str) -> str | None:
        """Follows `target` every way that it could go, since any of the changes may or may not be written."""
        ways = [(start, target)]
        for _ in range(_MOST_LINKS_FOLLOWED):
            here, way = ways.pop()
            if way.startswith("/"):
                return "it is a link that points outside the workspace"
            while way:
                name, _, way = way.partition("/")
                if name == ".." and not here:
                    return "it is a link that points outside the workspace"
                if name == "..":
                    here = paths.split(here)[0]
                elif name not in ("", "."):
                    folder, here = here, paths.join(here, name)
                    if paths.is_too_long(here):
                        return "it is a link whose target is not a plain path"
                    if paths.is_in_git(name) or self._is_git_folder(here):
                        return "it is a link into a git folder"
                    onward = [self._host.link_target(here), *map(self._target, self._links.get(paths.fold(here), ()))]
                    ways += [(folder, f"{step}/{way}") for step in onward if step]
            if not ways:
                return None
        return "it is a link that leads through too many others"


@cache
def _held_names() -> re.Pattern[str]:
    groups = ("|".join(map(translate, names.split())) for names in _HELD_NAMES.values())
    return re.compile("|".join(f"(?P<held{n}>{group})" for n, group in enumerate(groups)))
