"""Reading the project of a `yarn.lock` from Yarn 2 or later, which Yarn's makers call Berry.

Its checksums are of the zip files that Yarn makes, and not of the registry's tarballs. Yarn checks them in the build.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from envbuild_builder.ecosystems.npm.managers.documents import parse_yaml
from envbuild_builder.ecosystems.npm.managers.model import LockedGraph, LockedNode, ManagerReader
from envbuild_builder.ecosystems.npm.names import INSTALLED_KINDS, split_specifier

_SETTINGS_FILE = ".yarnrc.yml"
_WRITTEN_BY = {4: "2", 5: "3.1", 6: "3", 7: "4.0", 8: ">=4 <4.14", 9: "4.14", 10: "4"}
_SETTINGS = frozenset(
    [
        "nodeLinker",
        "nmHoistingLimits",
        "nmSelfReferences",
        "pnpMode",
        "pnpFallbackMode",
        "pnpEnableEsmLoader",
        "pnpEnableInlining",
        "pnpIgnorePatterns",
        "pnpShebang",
        "packageExtensions",
        "compressionLevel",
        "enableTransparentWorkspaces",
        "defaultProtocol",
        "catalog",
        "catalogs",
    ]
)
"""The settings that decide what is installed and where."""
_LEFT_OUT = ("supportedArchitectures", "pnpUnpluggedFolder", "virtualFolder")
_COMMAND_PLUGINS = re.compile(r"plugin-(interactive-tools|workspace-tools|version|typescript|constraints|stage)\b")
_ADDRESS = re.compile(r"(::|%3A%3A)__archiveUrl(=|%3D)[^\"#&\s]*")
_ROOT_BY_RANGE = re.compile(r'^".*(, [^ ]+@workspace:\.":$|@workspace:\., )', re.MULTILINE)
"""The project's own entry, if a package depends on the project with a range that its version must be in."""
_LOCAL = ("workspace:", "link:", "portal:", "file:")


class YarnBerryReader(ManagerReader):
    """The reader of the projects of Yarn 2 and later."""

    kind = "yarn-berry"
    command = "yarn"
    package = "@yarnpkg/cli-dist"
    supported = ">=2 <5"

    def collect(self) -> None:
        """Add the lock without addresses, the manifests, the patches and the settings."""
        files, path = self.files, self.files.root / _SETTINGS_FILE
        files.put(self.lock.name, _ADDRESS.sub("", self.text))
        files.add_workspace(nested=True)
        if _ROOT_BY_RANGE.search(self.text):
            files.put_json("package.json", files.installing_part(".") | {"version": files.members["."].get("version")})
        self._settings = settings = parse_yaml(files.text(_SETTINGS_FILE), path, "correct the file")
        files.add_local(".", [settings.get("catalog"), settings.get("catalogs")])
        followed = {key: value for key, value in settings.items() if key in _SETTINGS}
        if followed.get("nodeLinker") == "pnpm":
            self.left_out.append(f"{path}: the linker `pnpm` cannot be built reproducibly, so `node-modules` is used")
        files.put_json(_SETTINGS_FILE, followed)
        self.left_out += [f"{path}: its setting `{key}` is left out" for key in _LEFT_OUT if settings.get(key)]
        plugins = settings.get("plugins")
        for plugin in plugins if isinstance(plugins, list) else ():
            name = str(plugin.get("path") if isinstance(plugin, dict) else plugin)
            if not _COMMAND_PLUGINS.search(name):
                self.left_out.append(f"{path}: the plugin {name} does not run while the packages are installed")

    def committed_version(self) -> str | None:
        """Return the version in the name of the release that `yarnPath` points to."""
        found = re.search(r"yarn-(\d+\.\d+\.\d+(-rc\.\d+)?)\.c?js\Z", str(self._settings.get("yarnPath")))
        return found[1] if found else None

    def graph(self) -> LockedGraph:
        """Return a node for each entry. A patched package is a node that needs the one that it is made from."""
        document = parse_yaml(self.text, self.lock, "restore it from version control, or run `yarn install`")
        found = self.table(document, "__metadata").get("version")
        if type(found) is not int:
            raise self.damaged("`__metadata` has no valid `version`")
        if found not in _WRITTEN_BY:
            known = f"{min(_WRITTEN_BY)} to {max(_WRITTEN_BY)}"
            raise self.unknown_format(found, known, is_newer=found > max(_WRITTEN_BY))
        entries = {key: self.table(document, key) for key in document if key != "__metadata"}
        self._by_descriptor = {each.partition("::")[0]: key for key in entries for each in key.split(", ")}
        self._by_name: dict[str, set[str]] = defaultdict(set)
        for descriptor, key in self._by_descriptor.items():
            self._by_name[split_specifier(descriptor)[0]].add(key)
        self._by_resolution = {_ADDRESS.sub("", str(entry.get("resolution"))): key for key, entry in entries.items()}
        nodes = {key: self._node(key, entry) for key, entry in entries.items()}
        for source in filter(None, map(self._patch_source, self._by_resolution)):
            nodes[source] = replace(nodes[source], is_always_fetched=True)
        members = {split_specifier(text)[1]: key for text, key in self._by_resolution.items()}
        for folder, manifest in self.files.members.items():
            self._check_fresh(folder, manifest, entries.get(members.get(f"workspace:{folder}", "")))
        roots = tuple(members[f"workspace:{folder}"] for folder in self.files.members)
        return LockedGraph(nodes, roots, _WRITTEN_BY[found])

    def _node(self, key: str, entry: Mapping[str, Any]) -> LockedNode:
        if not isinstance(entry.get("resolution"), str):
            raise self.damaged(f"{key} has no `resolution`")
        resolution = _ADDRESS.sub("", entry["resolution"])
        name, reference = split_specifier(resolution)
        peers = self.table(entry, "peerDependencies", key)
        wanted = self.table(entry, "dependencies", key).items()
        needs = tuple(found for each, text in wanted if each not in peers for found in self._find(each, str(text)))
        platform = _platform(str(entry.get("conditions", "")))
        if reference.startswith("npm:"):
            version, checksum = reference.removeprefix("npm:"), str(entry.get("checksum", ""))
            return LockedNode(name, version, checksum=checksum, platform=platform, needs=needs)
        if reference.startswith("patch:"):
            source = self._patch_source(resolution)
            return LockedNode(platform=platform, needs=(*needs, source) if source else needs)
        if reference.startswith(_LOCAL):
            return LockedNode(platform=platform, needs=needs)
        raise self.not_in_registry(resolution)

    def _patch_source(self, resolution: str) -> str | None:
        """Return the key of the entry that a patched package is made from, or None for any other package."""
        protocol, _, rest = split_specifier(resolution)[1].partition(":")
        return self._by_resolution.get(unquote(rest.partition("#")[0])) if protocol == "patch" else None

    def _find(self, name: str, specifier: str) -> list[str]:
        """Return the entry for a dependency, if it can be told.

        The lock has the range from before `resolutions` and catalogs are applied, so this falls back on the name.
        Missing an entry does no harm: it is downloaded anyway, and only not required to be in the image.
        """
        found = self._by_descriptor.get(f"{name}@{specifier}") or self._by_descriptor.get(f"{name}@npm:{specifier}")
        if found:
            return [found]
        return list(self._by_name[name]) if len(self._by_name[name]) == 1 else []

    def _check_fresh(self, folder: str, manifest: Mapping[str, Any], entry: Mapping[str, Any] | None) -> None:
        """Raise if the lock lacks a member or one of its dependencies, or has that for another range."""
        if entry is None:
            raise self.stale(".", f"the workspace {folder}")
        locked = self.table(entry, "dependencies", folder)
        wanted: dict[str, list[str]] = defaultdict(list)
        for kind in INSTALLED_KINDS:
            for name, specifier in (manifest.get(kind) or {}).items():
                wanted[name].append(str(specifier))
        for name, specifiers in wanted.items():
            is_plain = all(text and ":" not in text and "/" not in text for text in specifiers)
            if name not in locked or (is_plain and str(locked[name]).removeprefix("npm:") not in specifiers):
                raise self.stale(folder, f"{name}@{specifiers[0]}")


def _platform(conditions: str) -> dict[str, list[str]]:
    """Turn conditions such as `(os=linux | os=darwin) & !cpu=arm` into the fields of a package.json."""
    fields = defaultdict(list)
    for negation, key, value in re.findall(r"(!?)(os|cpu|libc)=([\w-]+)", conditions):
        fields[key].append(negation + value)
    return dict(fields)
