"""Recognises the files that the host runs or acts on without being asked, such as hooks and editors' tasks.

A guest that changed one could run code on the host, so such a change is held back until the user names it. Most are
known by a name anywhere in their path. The others are called protected paths: files with ordinary names that the host's
git configuration, a link or envbuild's policy refers to.
"""

import re
from collections.abc import Container, Iterable
from fnmatch import translate
from functools import cache
from pathlib import Path

from envbuild_core.files import links_and_target
from envbuild_runtime.workspace import paths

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
"""For each reason to hold a change back, the shell patterns of the folded names that it applies to."""

_SPECS = re.compile(r"(?:.*/)?envs(?:/[^/]*\.(?:toml|lock))?", re.DOTALL)


def why_held(path: str, protected: Container[str] = ()) -> str | None:
    """Return why the host would act on `path` by itself, or None. `protected` holds the folded protected paths."""
    folded = paths.fold(path)
    for name in folded.split("/"):
        if match := _held_names().fullmatch(name):
            return next(reason for n, reason in enumerate(_HELD_NAMES) if match[f"held{n}"] is not None)
    if _SPECS.fullmatch(folded):
        return "an envbuild spec, lock or policy"
    return "a hook, a setting or a spec of this host refers to it" if paths.is_within(folded, protected) else None


def protected_paths(root: Path, places: Iterable[Path]) -> set[str]:
    """Return the folded paths in the workspace `root` that decide what the host reads at `places`.

    They are the places themselves, and every link that is followed to reach one.
    """
    steps = (step for place in places for step in links_and_target(place))
    return set(map(paths.fold, paths.inside(root, steps)))


@cache
def _held_names() -> re.Pattern[str]:
    """Return one expression for all the held names, in which the group `heldN` stands for the Nth reason."""
    groups = ("|".join(map(translate, names.split())) for names in _HELD_NAMES.values())
    return re.compile("|".join(f"(?P<held{n}>{group})" for n, group in enumerate(groups)))
