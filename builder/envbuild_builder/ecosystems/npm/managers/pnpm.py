"""Reading the project of a `pnpm-lock.yaml`, in the formats of pnpm 7 and later."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.managers.documents import parse_yaml, settings_lines
from envbuild_builder.ecosystems.npm.managers.model import LockedGraph, LockedNode, ManagerReader
from envbuild_builder.ecosystems.npm.managers.workspaces import checked_patterns
from envbuild_builder.ecosystems.npm.names import INSTALLED_KINDS

_WORKSPACE_FILE = "pnpm-workspace.yaml"
_WRITTEN_BY = {"5.4": "7", "6.0": "8", "6.1": "8", "9.0": "10"}
_SETTINGS = frozenset(
    [
        "packages",
        "catalog",
        "catalogs",
        "overrides",
        "packageExtensions",
        "patchedDependencies",
        "ignoredOptionalDependencies",
        "allowUnusedPatches",
        "allowNonAppliedPatches",
        "ignorePatchFailures",
        "ignoreCompatibilityDb",
        "onlyBuiltDependencies",
        "neverBuiltDependencies",
        "autoInstallPeers",
        "dedupePeers",
        "dedupePeerDependents",
        "dedupeDirectDeps",
        "dedupeInjectedDeps",
        "resolvePeersFromWorkspaceRoot",
        "excludeLinksFromLockfile",
        "peersSuffixMaxLength",
        "injectWorkspacePackages",
        "linkWorkspacePackages",
        "preferWorkspacePackages",
        "nodeLinker",
        "hoist",
        "hoistPattern",
        "publicHoistPattern",
        "shamefullyHoist",
        "hoistWorkspacePackages",
        "hoistingLimits",
        "virtualStoreDirMaxLength",
        "extendNodePath",
        "preferSymlinkedExecutables",
    ]
)
"""The settings that decide what is installed and where. They may be in the workspace's file, package.json or .npmrc."""
_LEFT_OUT = ("configDependencies", "supportedArchitectures", "virtualStoreDir", "modulesDir", "useNodeVersion")
_OVERRIDING = ("overrides", "resolutions")
_ADDRESS = re.compile(r", tarball: ['\"]?https?://[^\s}]*|tarball: ['\"]?https?://[^\s}]*(?=})")
_HOOK_CHECKSUM = re.compile(r"^pnpmfileChecksum:.*\n+", re.MULTILINE)


class PnpmReader(ManagerReader):
    """The reader of pnpm's projects."""

    kind = command = package = "pnpm"
    supported = ">=7"

    def collect(self) -> None:
        """Add the lock without addresses, the manifests, the patches, and the settings from all three places."""
        files = self.files
        self._lock_text = self.text.rpartition("\n---\n")[2]  # A document before this one pins pnpm and its plugins.
        files.put(self.lock.name, _ADDRESS.sub("", _HOOK_CHECKSUM.sub("", self._lock_text)))
        if _HOOK_CHECKSUM.search(self._lock_text):
            self.left_out.append(f"{self.lock}: pnpm's hooks do not run, but what they changed in this file is kept")

        path = files.root / _WORKSPACE_FILE
        workspace = parse_yaml(files.text(_WORKSPACE_FILE), path, "correct the file")
        files.add_workspace(checked_patterns(workspace.get("packages"), f"{path}: `packages`"))
        if path.is_file():
            files.put_json(_WORKSPACE_FILE, self._followed(workspace, _WORKSPACE_FILE))
        own = files.members["."].get("pnpm")
        own = self._followed(own, "package.json") if isinstance(own, dict) else {}
        if own:
            files.put_json("package.json", files.installing_part(".") | {"pnpm": own})
        lines = settings_lines(files.text(".npmrc"))
        followed = self._followed({_camel_case(key): line for key, line in lines}, ".npmrc")
        files.put(".npmrc", "".join(f"{line}\n" for key, line in lines if _camel_case(key) in followed))

        self._overrides = repr([each.get(key) for each in (workspace, own, files.members["."]) for key in _OVERRIDING])
        for settings in (workspace, own):
            files.add_local(".", [settings.get(key) for key in ("overrides", "catalog", "catalogs")])
            for patch in _patch_files(settings.get("patchedDependencies")):
                files.copy(patch)

    def _followed(self, settings: Mapping[str, Any], file: str) -> dict[str, Any]:
        """Return the settings that pnpm gets in the build, and note those others that would have made a difference."""
        for key in filter(settings.get, _LEFT_OUT):
            self.left_out.append(f"{self.files.root / file}: its setting `{key}` is left out")
        recorded = re.search(r"^settings:\n((?:  .*\n)*)", self._lock_text, re.MULTILINE)
        followed = _SETTINGS.union(re.findall(r"^  (\w+):", recorded[1] if recorded else "", re.MULTILINE))
        return {key: value for key, value in settings.items() if key in followed}

    def committed_version(self) -> str | None:
        """Return the version of pnpm that the lock's first document pins, if there are two."""
        found = re.search(r"^  pnpm@(\S+):$", self.text.rpartition("\n---\n")[0], re.MULTILINE)
        return found[1] if found else None

    def graph(self) -> LockedGraph:
        """Return a node for each snapshot, which is a package with one choice of its peers."""
        document = parse_yaml(self._lock_text, self.lock, "restore it from version control, or run `pnpm install`")
        self._format = self._checked_format(document)
        packages = self.table(document, "packages")
        snapshots = self.table(document, "snapshots") if self._format == "9.0" else packages
        nodes = {}
        for key in snapshots:
            entry = self.table(packages, key.partition("(")[0] if self._format == "9.0" else key)
            needs = tuple(self._needs(self.table(snapshots, key), key, snapshots))
            nodes[key] = self._node(key, entry, needs, optional=bool(self.table(snapshots, key).get("optional")))
        importers = self.table(document, "importers") if "importers" in document else {".": document}
        roots: list[str] = []
        for folder, manifest in self.files.members.items():
            importer = self.table(importers, folder)
            self._check_fresh(folder, manifest, importer)
            roots += self._needs(importer, folder, snapshots)
        return LockedGraph(nodes, tuple(roots), self._written_by(document))

    def _checked_format(self, document: Mapping[str, Any]) -> str:
        found = str(document.get("lockfileVersion"))
        if not re.fullmatch(r"\d{1,4}(\.\d{1,4})?", found):
            raise self.damaged("it has no valid `lockfileVersion`")
        if found not in _WRITTEN_BY:
            raise self.unknown_format(found, "5.4, 6.0 and 9.0", is_newer=float(found) > 9)
        return found

    def _written_by(self, document: Mapping[str, Any]) -> str:
        """Tell pnpm 9, 10 and 11 apart by how they record hashes, since each refuses the others' way."""
        if self._format != "9.0":
            return _WRITTEN_BY[self._format]
        patches = self.table(document, "patchedDependencies").values()
        if any(isinstance(patch, str) for patch in patches):
            return "11"
        has_short_hash = any(len(str(patch.get("hash"))) < 64 for patch in patches if isinstance(patch, dict))
        extensions = str(document.get("packageExtensionsChecksum", "sha256-"))
        return "9" if has_short_hash or not extensions.startswith("sha256-") else "10"

    def _needs(self, entry: Mapping[str, Any], owner: str, snapshots: Mapping[str, Any]) -> Iterator[str]:
        """Yield the key of each dependency. An alias or a local package is referred to by its whole key."""
        for kind in INSTALLED_KINDS:
            for name, value in self.table(entry, kind, owner).items():
                reference = str(value.get("version") if isinstance(value, dict) else value)
                if reference.startswith("link:"):
                    continue
                keys = (f"{name}@{reference}", f"/{name}@{reference}", f"/{name}/{reference}", reference)
                key = next((key for key in keys if key in snapshots), None)
                if key is None:
                    raise self.damaged(f"it has no entry for {name}@{reference}, which {owner} needs")
                yield key

    def _node(self, key: str, entry: Mapping[str, Any], needs: tuple[str, ...], *, optional: bool) -> LockedNode:
        resolution = self.table(entry, "resolution", key)
        if not resolution:
            raise self.damaged(f"{key} has no `resolution`")
        local = str(resolution.get("directory") or resolution.get("tarball"))
        if "directory" in resolution or local.startswith("file:"):
            self._check_copied(key, posixpath.normpath(local.removeprefix("file:")))
            return LockedNode(needs=needs)
        pattern = r"/(.+)/(\d[^/_]*)(?:_.*)?" if self._format == "5.4" else r"/?(@?[^@]+)@([^(]+)(?:\(.*)?"
        found = re.fullmatch(pattern, key)
        if not found or not re.match(r"\d+\.\d+\.\d+[\w.+-]*\Z", found[2]) or "type" in resolution:
            raise self.not_in_registry(key)
        if not resolution.get("integrity"):
            raise self.damaged(f"{key} has no `integrity`")
        engines = entry.get("engines") if optional else None
        return LockedNode(
            name=found[1],
            version=found[2],
            integrity=str(resolution["integrity"]),
            platform={field: entry[field] for field in ("os", "cpu", "libc") if field in entry},
            node=str(engines.get("node", "")) if isinstance(engines, dict) else "",
            needs=needs,
        )

    def _check_copied(self, key: str, path: str) -> None:
        """Warn of an injected member. pnpm copies its files, and the build has only its manifest."""
        if path in self.files.members and path not in self.files.copied:
            self.left_out.append(f"{self.lock}: {key} is injected, and its copy in node_modules has no source files")
        elif path not in self.files.copied:
            raise self.not_in_registry(key)

    def _check_fresh(self, folder: str, manifest: Mapping[str, Any], importer: Mapping[str, Any]) -> None:
        """Raise if a manifest has a dependency that the lock lacks, or has for another range."""
        locked = self.table(importer, "specifiers", folder)
        for kind in INSTALLED_KINDS:
            entries = self.table(importer, kind, folder)
            locked |= {name: each.get("specifier") for name, each in entries.items() if isinstance(each, dict)}
        wanted = {**(manifest.get("devDependencies") or {}), **(manifest.get("dependencies") or {})}
        for name, specifier in wanted.items():
            is_special = ":" in str(specifier) or name in (manifest.get("optionalDependencies") or {})
            differs = name not in locked or (str(locked[name]) != specifier and not is_special)
            if differs and name not in self._overrides and not str(specifier).startswith("link:"):
                raise self.stale(folder, f"{name}@{specifier}")


def _camel_case(key: str) -> str:
    return re.sub(r"-(\w)", lambda found: found[1].upper(), key)


def _patch_files(table: object) -> list[str]:
    """Return the paths in `patchedDependencies`, which may group them under a key of their own."""
    values = list(table.values()) if isinstance(table, dict) else []
    nested = [each for value in values if isinstance(value, dict) for each in value.values()]
    return [path for path in values + nested if isinstance(path, str) and re.search(r"[./]", path)]
