"""Finds the git repository of a folder, and says which of its files make up the history.

A `.git` file can point anywhere, and a workspace is untrusted. So the pointer counts only when the place that it
names points back, as a worktree's and a submodule's do.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace.git import config as gitfiles
from envbuild_runtime.workspace.git.config import Setting
from envbuild_runtime.workspace.gitignore import Patterns
from envbuild_runtime.workspace.host_folder import Folder

_SHARED_PARTS = ("objects", "refs", "packed-refs", "reftable", "shallow", "info/exclude", "info/attributes")
_OWN_PARTS = (
    *("HEAD", "index", "sharedindex.*", "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"),
    *("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "rebase-merge", "sequencer"),
)


@dataclass(frozen=True)
class Repository:
    top: Path
    own: Folder
    """What belongs to this checkout alone: HEAD and the index."""
    shared: Folder
    """What all its worktrees share: objects, refs and configuration."""
    settings: list[Setting]

    @classmethod
    def at(cls, top: Path) -> "Repository":
        """The repository whose `.git` is in `top`. The `MalformedError` says why there is none to use."""
        own = shared = top / ".git"
        if not Folder(top).is_folder(".git"):
            own = _pointer(Folder(top), ".git", b"gitdir: ")
            shared = own.parent.parent if own.parent.name == "worktrees" and (own / "commondir").exists() else own
        settings = _settings(Folder(shared), "config") + _settings(Folder(own), "config.worktree")
        if own != shared:
            points_back = _pointer(Folder(own), "gitdir") == top / ".git"
        else:
            checkouts = gitfiles.values(settings, "core", "worktree")
            points_back = own.is_relative_to(top) or any(_resolve(own, path) == top for path in checkouts)
        if not points_back:
            raise MalformedError("its .git points to a repository that does not point back")
        if not Folder(own).read("HEAD", 1):
            raise MalformedError("its .git has no HEAD")
        return cls(top, Folder(own), Folder(shared), settings)

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """The nearest repository above `folder`."""
        top = next((parent for parent in folder.parents if os.path.lexists(parent / ".git")), None)
        try:
            return cls.at(top) if top else None
        except (MalformedError, OSError):
            return None

    @property
    def object_format(self) -> str:
        return "sha256" if "sha256" in gitfiles.values(self.settings, "extensions", "objectformat") else "sha1"

    def resolve(self, ref: str) -> str | None:
        """The object that HEAD or a ref names. None if there is none, or if the refs are kept in a reftable."""
        value = self.own.read(ref, limits.MAX_PATH_BYTES) if ref == "HEAD" else b"ref: " + os.fsencode(ref)
        if value.startswith(b"ref: "):
            name = value.removeprefix(b"ref: ").strip()
            if b".." in name or b"\0" in name:
                return None
            value = self.shared.read(os.fsdecode(name), limits.MAX_PATH_BYTES) or self._packed(name)
        return value.strip().decode() if re.fullmatch(rb"[0-9a-f]{40,64}\s*", value) else None

    def has_stash(self) -> bool:
        tables = (
            self.shared.read(f"reftable/{name}", limits.MAX_GIT_INDEX_BYTES) for name in self.shared.names("reftable")
        )
        return self.resolve("refs/stash") is not None or any(b"stash" in table for table in tables)

    def _packed(self, name: bytes) -> bytes:
        packed = self.shared.read("packed-refs", limits.MAX_GIT_INDEX_BYTES)
        before, found, _ = packed.partition(b" %s\n" % name)
        return before.rpartition(b"\n")[2] if found else b""

    def tracked(self) -> set[str]:
        hash_size = 32 if self.object_format == "sha256" else 20
        indexes = [name for name in self.own.names("") if name == "index" or name.startswith("sharedindex.")]
        contents = (self.own.read(name, limits.MAX_GIT_INDEX_BYTES) for name in indexes)
        return {path for data in contents if data for path in gitfiles.index_paths(data, hash_size) if path}

    def excludes(self) -> list[Patterns]:
        """What is ignored besides `.gitignore`: the repository's own list, then the user's."""
        named = gitfiles.values(_user_settings(), "core", "excludesfile")
        users = Path(os.path.expanduser(named[-1])) if named else _user_folder() / "ignore"
        lists = (self.shared.read("info/exclude", limits.MAX_GIT_FILE_BYTES), _read_users(users))
        return [Patterns.from_bytes(data) for data in lists]

    def why_no_history(self) -> str | None:
        if self.shared.read("objects/info/alternates", limits.MAX_PATH_BYTES).strip():
            return "it borrows objects from another repository (run `git repack -a` and remove the alternates file)"
        if self.own.root != self.shared.root and self.shared.is_folder("reftable"):
            return "it is a worktree of a repository that keeps its refs in a reftable"
        return None

    def history(self) -> Iterator[tuple[Folder, str]]:
        """The files and folders that the guest's `.git` is made of. Hooks, logs and FETCH_HEAD are not among them."""
        yield from ((self.shared, part) for part in _SHARED_PARTS)
        yield self.own, "info/sparse-checkout"
        for name in self.own.names(""):
            if any(fnmatchcase(name, part) for part in _OWN_PARTS):
                yield self.own, name

    def obeyed(self) -> Iterator[Path]:
        """The places, wherever they are, from which the host's git takes hooks, commands and more configuration."""
        settings = _user_settings() + self.settings
        hooks = [_resolve(self.top, path) for path in gitfiles.values(settings, "core", "hookspath") if path]
        for folder in (self.shared.root / "hooks", *hooks):
            real = _resolve(folder, "")
            yield real
            yield from (_resolve(real, name) for name in Folder(real).names(""))
        for setting in settings:
            if setting.section in ("include", "includeif") and setting.key == "path":
                yield _resolve(self.shared.root, setting.value)
            elif setting.section in ("core", "filter", "diff", "merge", "credential", "alias", "hook"):
                named = (_resolve(self.top, word.strip("!'\"")) for word in setting.value.split()[:16])
                yield from (path for path in named if os.path.isfile(path))


def _settings(folder: Folder, name: str) -> list[Setting]:
    return gitfiles.parse_config(folder.read(name, limits.MAX_GIT_FILE_BYTES))


def _pointer(folder: Folder, name: str, prefix: bytes = b"") -> Path:
    data = folder.read(name, limits.MAX_PATH_BYTES).strip()
    if not data or not data.startswith(prefix):
        raise MalformedError("its .git is a link, or names no repository")
    return _resolve(folder.root, os.fsdecode(data.removeprefix(prefix)))


def _resolve(base: Path, path: str) -> Path:
    return Path(os.path.realpath(base / os.path.expanduser(path.replace("\0", ""))))


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def _user_settings() -> list[Setting]:
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    files = [Path(named)] if named else [_user_folder() / "config", Path(os.path.expanduser("~/.gitconfig"))]
    return [setting for file in files for setting in gitfiles.parse_config(_read_users(file))]


def _read_users(file: Path) -> bytes:
    real = _resolve(file, "")
    return Folder(real.parent).read(real.name, limits.MAX_GIT_FILE_BYTES)
