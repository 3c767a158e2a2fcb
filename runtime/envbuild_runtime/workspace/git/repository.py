"""Finds the git repository of a host folder, and reads what the workspace needs to know about it.

A `.git` file can point anywhere, so an untrusted workspace could use one to pull another repository into the guest.
Such a pointer is therefore followed only if its target points back, as the git folder of a worktree or a submodule
does.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace.git.config import GitSetting, config_values, parse_config
from envbuild_runtime.workspace.git.index import index_paths
from envbuild_runtime.workspace.gitignore import IgnorePatterns
from envbuild_runtime.workspace.host_folder import HostFolder

_SHARED_PARTS = ("objects", "refs", "packed-refs", "reftable", "shallow", "info/exclude", "info/attributes")
_OWN_PARTS = (
    *("HEAD", "index", "sharedindex.*", "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"),
    *("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "rebase-merge", "sequencer"),
)


@dataclass(frozen=True)
class HostRepository:
    """A git checkout on the host. `top` is its top-level folder."""

    top: Path
    own: HostFolder
    """The git folder of this checkout alone, with HEAD and the index."""
    shared: HostFolder
    """The git folder that all worktrees share, with objects, refs and configuration. It is often the same as `own`."""
    settings: list[GitSetting]

    @classmethod
    def at(cls, top: Path) -> "HostRepository":
        """Return the repository whose `.git` is in `top`, or raise a `MalformedError` that says why it is unusable."""
        own = shared = top / ".git"
        if not HostFolder(top).is_folder(".git"):
            own = _read_pointer(HostFolder(top), ".git", b"gitdir: ")
            shared = own.parent.parent if own.parent.name == "worktrees" and (own / "commondir").exists() else own
        settings = _read_settings(HostFolder(shared), "config") + _read_settings(HostFolder(own), "config.worktree")
        if own != shared:
            points_back = _read_pointer(HostFolder(own), "gitdir") == top / ".git"
        else:
            checkouts = config_values(settings, "core", "worktree")
            # An ordinary `.git` lies inside the checkout. A submodule's git folder names the checkout in a setting.
            points_back = own.is_relative_to(top) or any(_resolve(own, path) == top for path in checkouts)
        if not points_back:
            raise MalformedError("its .git points to a repository that does not point back")
        if not HostFolder(own).read("HEAD", 1):
            raise MalformedError("its .git has no HEAD")
        return cls(top, HostFolder(own), HostFolder(shared), settings)

    @classmethod
    def around(cls, folder: Path) -> "HostRepository | None":
        """Return the nearest repository above `folder`, or None if there is none or it is unusable."""
        top = next((parent for parent in folder.parents if os.path.lexists(parent / ".git")), None)
        try:
            return cls.at(top) if top else None
        except (MalformedError, OSError):
            return None

    @property
    def object_format(self) -> str:
        """The hash that names the repository's objects: `sha1` or `sha256`."""
        return "sha256" if "sha256" in config_values(self.settings, "extensions", "objectformat") else "sha1"

    def resolve(self, ref: str) -> str | None:
        """Return the object id that HEAD or a full ref names, or None if it is missing or is kept in a reftable."""
        value = self.own.read(ref, limits.MAX_PATH_BYTES) if ref == "HEAD" else b"ref: " + os.fsencode(ref)
        if value.startswith(b"ref: "):
            name = value.removeprefix(b"ref: ").strip()
            if b".." in name or b"\0" in name:
                return None
            value = self.shared.read(os.fsdecode(name), limits.MAX_PATH_BYTES) or self._packed_ref(name)
        return value.strip().decode() if re.fullmatch(rb"[0-9a-f]{40,64}\s*", value) else None

    def has_stash(self) -> bool:
        """Return whether there may be a stash. Reftables are not parsed, so one that contains `stash` counts."""
        tables = (
            self.shared.read(f"reftable/{name}", limits.MAX_GIT_INDEX_BYTES)
            for name in self.shared.list_names("reftable")
        )
        return self.resolve("refs/stash") is not None or any(b"stash" in table for table in tables)

    def _packed_ref(self, name: bytes) -> bytes:
        packed = self.shared.read("packed-refs", limits.MAX_GIT_INDEX_BYTES)
        before, found, _ = packed.partition(b" %s\n" % name)
        return before.rpartition(b"\n")[2] if found else b""

    def tracked(self) -> set[str]:
        """Return the paths in the index, relative to `top`."""
        hash_size = 32 if self.object_format == "sha256" else 20
        indexes = [name for name in self.own.list_names("") if name == "index" or name.startswith("sharedindex.")]
        contents = (self.own.read(name, limits.MAX_GIT_INDEX_BYTES) for name in indexes)
        return {path for data in contents if data for path in index_paths(data, hash_size) if path}

    def excludes(self) -> list[IgnorePatterns]:
        """Return the ignore patterns from outside `.gitignore` files: `info/exclude`, then the user's global list."""
        named = config_values(_user_settings(), "core", "excludesfile")
        users = Path(os.path.expanduser(named[-1])) if named else _user_git_folder() / "ignore"
        lists = (self.shared.read("info/exclude", limits.MAX_GIT_FILE_BYTES), _read_user_file(users))
        return [IgnorePatterns.from_bytes(data) for data in lists]

    def why_no_history(self) -> str | None:
        """Return why the history cannot be copied into a guest, or None if it can."""
        if self.shared.read("objects/info/alternates", limits.MAX_PATH_BYTES).strip():
            return "it borrows objects from another repository (run `git repack -a` and remove the alternates file)"
        if self.own.root != self.shared.root and self.shared.is_folder("reftable"):
            return "it is a worktree of a repository that keeps its refs in a reftable"
        return None

    def history_parts(self) -> Iterator[tuple[HostFolder, str]]:
        """Yield each file or folder that is copied to the guest's `.git`, with the git folder that may hold it.

        Hooks, reflogs and FETCH_HEAD are not among them.
        """
        yield from ((self.shared, part) for part in _SHARED_PARTS)
        yield self.own, "info/sparse-checkout"
        for name in self.own.list_names(""):
            if any(fnmatchcase(name, part) for part in _OWN_PARTS):
                yield self.own, name

    def hook_and_config_paths(self) -> Iterator[Path]:
        """Yield the paths, inside or outside the workspace, of git's hooks, included configuration and commands.

        Any setting that can hold a command is split into words, and each word that names a file counts.
        """
        settings = _user_settings() + self.settings
        hooks = [_resolve(self.top, path) for path in config_values(settings, "core", "hookspath") if path]
        for folder in (self.shared.root / "hooks", *hooks):
            real = _resolve(folder, "")
            yield real
            yield from (_resolve(real, name) for name in HostFolder(real).list_names(""))
        for setting in settings:
            if setting.section in ("include", "includeif") and setting.key == "path":
                yield _resolve(self.shared.root, setting.value)
            elif setting.section in ("core", "filter", "diff", "merge", "credential", "alias", "hook"):
                named = (_resolve(self.top, word.strip("!'\"")) for word in setting.value.split()[:16])
                yield from (path for path in named if os.path.isfile(path))


def _read_settings(folder: HostFolder, name: str) -> list[GitSetting]:
    return parse_config(folder.read(name, limits.MAX_GIT_FILE_BYTES))


def _read_pointer(folder: HostFolder, name: str, prefix: bytes = b"") -> Path:
    """Return the path that the file `name` holds after `prefix`."""
    data = folder.read(name, limits.MAX_PATH_BYTES).strip()
    if not data or not data.startswith(prefix):
        raise MalformedError("its .git is a link, or names no repository")
    return _resolve(folder.root, os.fsdecode(data.removeprefix(prefix)))


def _resolve(base: Path, path: str) -> Path:
    return Path(os.path.realpath(base / os.path.expanduser(path.replace("\0", ""))))


def _user_git_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def _user_settings() -> list[GitSetting]:
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    files = [Path(named)] if named else [_user_git_folder() / "config", Path(os.path.expanduser("~/.gitconfig"))]
    return [setting for file in files for setting in parse_config(_read_user_file(file))]


def _read_user_file(file: Path) -> bytes:
    """Read one of the user's own git files. Those are trusted, so links to them are followed."""
    real = _resolve(file, "")
    return HostFolder(real.parent).read(real.name, limits.MAX_GIT_FILE_BYTES)
