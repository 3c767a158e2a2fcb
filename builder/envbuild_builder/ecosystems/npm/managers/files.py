"""The files of a project that its package manager gets in the build.

They are only those that decide what is installed, and of a package.json only such keys. So editing the project's source
or its scripts changes neither the lock nor the image, and no credential reaches Nix's store.
"""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from envbuild_builder.ecosystems.npm.managers.documents import parse_json
from envbuild_builder.ecosystems.npm.managers.workspaces import find_members, workspace_patterns
from envbuild_builder.ecosystems.npm.names import KINDS
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.text import printable, read_bytes, read_text

_TABLES = (*KINDS, "peerDependenciesMeta", "dependenciesMeta", "resolutions", "overrides", "patchedDependencies")
_CATALOGS = ("catalog", "catalogs")
_OTHER_KEYS = (*_CATALOGS, "name", "private", "type", "bin", "workspaces", "installConfig", "trustedDependencies")
_PUBLISHING_KEYS = ("directory", "linkDirectory")
_WITH_LOGINS = (".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")
_LOGIN = re.compile(r"_auth|_password|npmAuth|\b(token|password)\s*=|://[^/\s]*@")
_NOT_COPIED = re.compile(r"node_modules|\.git|\.npmrc|\.yarnrc(\.yml)?|\.env(\..*)?|\.DS_Store")


class ManagerFiles:
    """A growing set of files. Paths are relative to `root`, the folder of the project's lock file.

    `top` is the folder that becomes /workspace. It is `root` or above it, and nothing outside it is read.
    """

    def __init__(self, top: Path, root: Path) -> None:
        self.root = root
        self._top = top.resolve()
        self._folder = root.resolve().relative_to(self._top).as_posix()
        self._contents: dict[str, tuple[bytes, bool]] = {}
        """The bytes of each file and whether it is executable, by its path relative to `top`."""
        self._bytes = 0
        self._manifests: dict[str, dict[str, Any]] = {}
        self.members: dict[str, dict[str, Any]] = {}
        """The whole package.json of the project, at `.`, and of each member of its workspace."""
        self.copied: set[str] = set()
        """The folders and archives that `file:` dependencies name."""
        self.sources: set[Path] = set()
        """The files on the host that were read."""

    def text(self, path: str) -> str:
        """Return the text of a file of settings, which is empty if the project has no such file."""
        return read_text(self._source(path)) if (self.root / path).is_file() else ""

    def put(self, path: str, content: str | bytes, *, executable: bool = False) -> None:
        """Add a file with the given content."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        self._contents[self._place(path)] = (data, executable)
        self._bytes += len(data)
        if len(self._contents) > limits.MAX_JS_PROJECT_FILES or self._bytes > limits.MAX_JS_PROJECT_BYTES:
            bounds = f"{limits.MAX_JS_PROJECT_FILES:,} files or {limits.MAX_JS_PROJECT_BYTES:,} bytes"
            problem = f"the manifests, patches and `file:` dependencies in {self.root} are over the limit of {bounds}"
            raise InputError(problem, hint="depend on large folders with `link:` or `workspace:`")

    def put_json(self, path: str, document: Mapping[str, Any]) -> None:
        """Add a JSON file, which also serves where a manager expects YAML."""
        self.put(path, json.dumps(document, indent=2, ensure_ascii=False, default=str) + "\n")

    def copy(self, path: str) -> None:
        """Add a file as it is."""
        source = self._source(path)
        self.put(path, read_bytes(source), executable=bool(source.stat().st_mode & 0o100))

    def manifest(self, folder: str) -> dict[str, Any]:
        """Return the whole package.json of a folder."""
        if folder not in self._manifests:
            path = self._source(f"{folder}/package.json")
            manifest = parse_json(read_text(path), path, "correct the file")
            for key in _TABLES:
                if not isinstance(manifest.get(key) or {}, dict):
                    raise InputError(f"{path}: `{key}` must be an object", hint="correct the file")
            self._manifests[folder] = manifest
        return self._manifests[folder]

    def add_workspace(self, patterns: Iterable[str] | None = None, *, nested: bool = False) -> None:
        """Add the manifests of the project and its members, and the local files that those depend on.

        Without `patterns`, the members are those in the project's `workspaces`. With `nested`, a member may have some.
        """
        pending = [".", *find_members(self.root, patterns or ())]
        while pending:
            folder = pending.pop()
            if folder in self.members:
                continue
            manifest = self.members[folder] = self.manifest(folder)
            if patterns is None and (nested or folder == "."):
                listed = workspace_patterns(manifest, self.root / folder / "package.json")
                pending += [posixpath.normpath(f"{folder}/{each}") for each in find_members(self.root / folder, listed)]
        for folder in self.members:
            self._add_manifest(folder)
        for folder, manifest in self.members.items():
            self.add_local(folder, [manifest.get(key) for key in (*_TABLES, *_CATALOGS)])

    def add_local(self, folder: str, specifiers: object) -> None:
        """Add what the `file:`, `link:`, `portal:` and `patch:` specifiers anywhere in a JSON value name."""
        for specifier in _texts(specifiers):
            protocol, _, rest = specifier.partition(":")
            if specifier.startswith(("./", "../")):
                protocol, rest = "file" if specifier.endswith((".tgz", ".tar.gz")) else "link", specifier
            path = posixpath.normpath(posixpath.join(folder, rest))
            if protocol == "file":
                self._add_copied(path)
            elif protocol in ("link", "portal") and self._is_inside(path):
                self._add_linked(path)
            elif protocol == "patch":
                self._add_patches(folder, rest)

    def digests(self) -> dict[str, str]:
        """Return what decides each file, by its path relative to `top`."""
        return {path: f"{hashlib.sha256(data).hexdigest()} {mode}" for path, (data, mode) in self._contents.items()}

    def write(self, target: Path) -> None:
        """Write the files into the folder `target`, which stands for `top`."""
        for path, (data, executable) in self._contents.items():
            file = target / path
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                problem = f"the manifests in {self.root} name {printable(path)} as both a file and a folder"
                raise InputError(problem, hint="correct their `bin`") from None
            file.chmod(0o755 if executable else 0o644)

    def without_logins(self) -> Iterator[tuple[Path, str]]:
        """Yield each file of settings that was read, with its text less the lines that hold a token or a password."""
        for source in sorted(self.sources):
            if source.name in _WITH_LOGINS:
                yield source, "\n".join(line for line in read_text(source).split("\n") if not _LOGIN.search(line))

    def installing_part(self, folder: str) -> dict[str, Any]:
        """Return the keys of a folder's package.json that decide what is installed."""
        manifest = self.manifest(folder)
        kept = {key: manifest[key] for key in (*_TABLES, *_OTHER_KEYS) if key in manifest}
        if "version" in manifest and (len(self.members) > 1 or folder != "."):
            kept["version"] = manifest["version"]  # It decides whether a range means this folder or the registry.
        publishing = manifest.get("publishConfig")
        if isinstance(publishing, dict) and "directory" in publishing:
            kept["publishConfig"] = {key: publishing[key] for key in _PUBLISHING_KEYS if key in publishing}
        return kept

    def _add_manifest(self, folder: str) -> None:
        """Add a manifest, and an empty file for each of its commands, since managers link only those that exist."""
        kept = self.installing_part(folder)
        self.put_json(f"{folder}/package.json", kept)
        for command in _texts(kept.get("bin")):
            path = posixpath.normpath(f"{folder}/{command}")
            if self._is_inside(path) and path != folder and self._place(path) not in self._contents:
                self.put(path, "", executable=True)

    def _add_linked(self, folder: str) -> None:
        has_manifest = (self.root / folder / "package.json").is_file() and "node_modules" not in folder.split("/")
        if has_manifest and self._place(f"{folder}/package.json") not in self._contents:
            self._add_manifest(folder)
            self.add_local(folder, self.manifest(folder).get("dependencies"))

    def _add_copied(self, path: str) -> None:
        """Add an archive, or a whole folder, which the manager copies into node_modules."""
        if path in self.copied:
            return
        source = self._source(path)
        if self.root.resolve().is_relative_to(source.resolve()):
            problem = f"{self.root / 'package.json'}: a `file:` dependency would copy the project into its node_modules"
            raise InputError(problem, hint="depend on the project with `link:` or `workspace:`")
        self.copied.add(path)
        if not source.is_dir():
            self.copy(path)
            return
        self.sources.discard(source)
        for parent, folders, names in os.walk(source):
            folders[:] = [name for name in folders if not _NOT_COPIED.fullmatch(name)]
            for name in names:
                if not _NOT_COPIED.fullmatch(name) and Path(parent, name).is_file():
                    self.copy(f"{path}/{Path(parent, name).relative_to(source).as_posix()}")
        if (source / "package.json").is_file():
            self.add_local(path, self.manifest(path).get("dependencies"))

    def _add_patches(self, folder: str, selector: str) -> None:
        """Add the files of Yarn's `patch:SOURCE#FILE&FILE::PARAMETERS`. A file that starts with `~/` is at the root."""
        for patch in unquote(selector.partition("#")[2].partition("::")[0]).split("&"):
            path = patch.rpartition("!")[2]
            if path and "builtin<" not in path:
                self.copy(path[2:] if path.startswith("~/") else f"{folder}/{path.removeprefix('~')}")

    def _place(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, path))

    def _is_inside(self, path: str) -> bool:
        return "\0" not in path and self._place(path).partition("/")[0] not in ("", "..")

    def _source(self, path: str) -> Path:
        """Return a path on the host. It must be in the project, so that a project cannot have other files copied."""
        source = Path(os.path.normpath(self.root / path))
        if not self._is_inside(path) or not Path(os.path.realpath(source)).is_relative_to(self._top):
            problem = f"the project in {self.root} needs {printable(path)}, which is or leads outside {self._top}"
            raise InputError(problem, hint="move that into the project, or the spec to a folder that holds both")
        if not source.exists():
            problem = f"the project in {self.root} needs {printable(posixpath.normpath(path))}, which does not exist"
            raise InputError(problem, hint="restore it from version control")
        self.sources.add(source)
        return source


def _texts(value: object) -> Iterator[str]:
    """Yield every string among the values of a JSON value, at any depth."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each
