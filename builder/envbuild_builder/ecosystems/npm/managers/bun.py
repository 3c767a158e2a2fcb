"""Reading the project of a `bun.lock`, which is JSON with trailing commas."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.managers.documents import parse_json, settings_lines
from envbuild_builder.ecosystems.npm.managers.model import LockedGraph, LockedNode, ManagerReader
from envbuild_builder.ecosystems.npm.names import INSTALLED_KINDS, split_specifier
from envbuild_core.parsing.tables import parse_toml

_SETTINGS_FILE = "bunfig.toml"
_SETTINGS = ("linker", "peer", "hoist", "hoistPattern", "publicHoistPattern", "linkWorkspacePackages")
_NPM_SETTINGS = ("node-linker", "install-strategy", "hoist-pattern", "public-hoist-pattern", "link-workspace-packages")
_NEWEST_FORMAT = 2
_ADDRESS = re.compile(r'(\[\s*"@?[^"@]+@\d[^"]*",\s*)"https?://[^"]*"')
_NAME = re.compile(r"(?:@[^/]+/)?[^/]+")
_LOCAL = re.compile(r"(workspace|file|root):|(?!\w+:).*\.(tgz|tar\.gz)\Z")


class BunReader(ManagerReader):
    """The reader of Bun's projects."""

    kind = command = package = "bun"
    supported = ">=1.1.39"

    def collect(self) -> None:
        """Add the lock without addresses, the manifests, the patches and the settings."""
        files = self.files
        files.put(self.lock.name, _ADDRESS.sub(r'\1""', self.text))
        files.add_workspace()
        for patch in (files.members["."].get("patchedDependencies") or {}).values():
            files.copy(str(patch))
        install = parse_toml(files.text(_SETTINGS_FILE), files.root / _SETTINGS_FILE).get("install")
        self._settings = {key: install[key] for key in _SETTINGS if key in install} if isinstance(install, dict) else {}
        lines = [f"{key} = {json.dumps(value, default=str)}\n" for key, value in self._settings.items()]
        files.put(_SETTINGS_FILE, "".join(["[install]\n", *lines]))
        lines = [f"{line}\n" for key, line in settings_lines(files.text(".npmrc")) if key in _NPM_SETTINGS]
        files.put(".npmrc", "".join(lines))

    def committed_version(self) -> str | None:
        """Return the version in `.bun-version`."""
        found = re.fullmatch(r"v?(\d+\.\d+\.\d+)", self.files.text(".bun-version").strip())
        return found[1] if found else None

    def graph(self) -> LockedGraph:
        """Return a node for each entry. Its key is the names of the packages that it is nested in, and then its own."""
        hint = "restore it from version control, or run `bun install`"
        document = parse_json(self.text, self.lock, hint, comments=True)
        found = document.get("lockfileVersion")
        if type(found) is not int or found < 0:
            raise self.damaged("it has no valid `lockfileVersion`")
        if found > _NEWEST_FORMAT:
            raise self.unknown_format(found, f"0 to {_NEWEST_FORMAT}", is_newer=True)
        self._packages = self.table(document, "packages")
        nodes = {key: self._node(key, entry) for key, entry in self._packages.items()}
        members = self.table(document, "workspaces")
        roots: list[str] = []
        for folder, manifest in self.files.members.items():
            member = self.table(members, "" if folder == "." else folder)
            locked = {name for kind in INSTALLED_KINDS for name in self.table(member, kind, folder)}
            for kind in INSTALLED_KINDS:
                if missing := sorted((manifest.get(kind) or {}).keys() - locked):
                    raise self.stale(folder, f"{missing[0]}@{manifest[kind][missing[0]]}")
            roots += self._needs("" if folder == "." else str(member.get("name")), member)
        return LockedGraph(nodes, tuple(roots), _written_by(found, "configVersion" in document))

    def _node(self, key: str, entry: object) -> LockedNode:
        if not isinstance(entry, list) or not entry or not isinstance(entry[0], str):
            raise self.damaged(f"the entry {key} must be a list that starts with a name and a version")
        name, version = split_specifier(entry[0])
        details = next((each for each in entry if isinstance(each, dict)), {})
        needs = tuple(self._needs(key, details))
        if _LOCAL.match(version) or details.get("bundled"):
            return LockedNode(needs=needs)
        if not re.fullmatch(r"\d[\w.+-]*", version):
            raise self.not_in_registry(entry[0])
        if len(entry) < 4 or not isinstance(entry[3], str):
            raise self.damaged(f"the entry {key} has no hash")
        platform = {field: details[field] for field in ("os", "cpu", "libc") if field in details}
        return LockedNode(name, version, entry[3], platform=platform, needs=needs)

    def _needs(self, key: str, details: Mapping[str, Any]) -> Iterator[str]:
        """Yield the key of each dependency, which is looked for as Node does: inside `key`, and then further up."""
        names = [name for kind in INSTALLED_KINDS for name in self.table(details, kind, key)]
        if self._settings.get("peer") is not False:
            optional = details.get("optionalPeers")
            peers = self.table(details, "peerDependencies", key)
            names += [name for name in peers if not (isinstance(optional, list) and name in optional)]
        parents = _NAME.findall(key)
        for name in names:
            places = ("/".join([*parents[:depth], name]) for depth in range(len(parents), -1, -1))
            if found := next((place for place in places if place in self._packages), None):
                yield found


def _written_by(lock_format: int, has_config_version: bool) -> str:
    """Return the versions of Bun that write such a lock. Later ones may lay the same lock out in another way."""
    if lock_format == _NEWEST_FORMAT:
        return ">=1.4 <2"
    return "1.3" if has_config_version else "1.2"
