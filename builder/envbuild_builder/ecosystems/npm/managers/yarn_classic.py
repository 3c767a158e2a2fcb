"""Reading the project of a `yarn.lock` from Yarn 1.

That file has a format of its own. It records no platforms, so Yarn downloads every package and then reads its manifest.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.managers.model import LockedGraph, LockedNode, ManagerReader
from envbuild_builder.ecosystems.npm.names import INSTALLED_KINDS, registry_package, split_specifier, tarball_path
from envbuild_builder.ecosystems.npm.versions import satisfies

_WORD = r'"(?:[^"\\]|\\.)*+"|[^\s",][^\s,]*+'
_PAIR = re.compile(rf"({_WORD}) +({_WORD})")
_LOCAL = ("file:", "link:", "./", "../")


class YarnClassicReader(ManagerReader):
    """The reader of Yarn 1's projects."""

    kind = "yarn-classic"
    command = package = "yarn"
    supported = "1"

    def collect(self) -> None:
        """Add the manifests, and the lock with each address replaced by the tarball's path in a registry."""
        self.files.add_workspace()
        self._entries = self._parse()
        blocks = []
        for patterns, entry in self._entries.items():
            if node := self._registry_node(patterns, entry):
                address = f"registry:/{tarball_path(node.name, node.version)}"
                entry = entry | {"resolved": address, "integrity": node.integrity}
            blocks.append(_block(patterns, entry))
        self.files.put(self.lock.name, "# yarn lockfile v1\n\n\n" + "\n".join(blocks))

    def committed_version(self) -> str | None:
        """Return the version in the name of the release that `yarn policies set-version` committed."""
        found = re.search(r"^\"?yarn-path\"? .*yarn-(1\.\d+\.\d+)\.c?js", self.files.text(".yarnrc"), re.MULTILINE)
        return found[1] if found else None

    def graph(self) -> LockedGraph:
        """Return a node for each entry that the project reaches. Yarn ignores the others."""
        self._keys = {pattern: patterns for patterns in self._entries for pattern in patterns}
        self._members = {str(each.get("name")): str(each.get("version")) for each in self.files.members.values()}
        roots: list[tuple[str, ...]] = []
        for folder, manifest in self.files.members.items():
            wanted = {name: each for kind in INSTALLED_KINDS for name, each in (manifest.get(kind) or {}).items()}
            for name, specifier in wanted.items():
                if (found := self._find(name, str(specifier))) is None:
                    raise self.stale(folder, f"{name}@{specifier}")
                roots += found
        # Yarn downloads the target of each resolution, even if nothing depends on it.
        resolutions = self.files.members["."].get("resolutions") or {}
        targets = [f"{_last_name(path)}@{specifier}" for path, specifier in resolutions.items()]
        pending = roots + [self._keys[target] for target in targets if target in self._keys]
        nodes: dict[str, LockedNode] = {}
        while pending:
            patterns = pending.pop()
            if patterns[0] not in nodes:
                needs = list(self._needs(patterns))
                nodes[patterns[0]] = self._node(patterns, tuple(each[0] for each in needs))
                pending += needs
        return LockedGraph(nodes, tuple(patterns[0] for patterns in roots), "1")

    def _find(self, name: str, specifier: str) -> list[tuple[str, ...]] | None:
        """Return the entries for a dependency, of which a member has none, or None if the lock lacks it."""
        if name in self._members and satisfies(self._members[name], specifier):
            return []
        if found := self._keys.get(f"{name}@{specifier}"):
            return [found]
        if specifier.startswith(_LOCAL):  # The lock has the path from the root, and the manifest that from its folder.
            return [each for key, each in self._keys.items() if key.startswith(tuple(f"{name}@{p}" for p in _LOCAL))]
        return [] if name in self._members and specifier in ("*", "") else None

    def _needs(self, patterns: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for kind in INSTALLED_KINDS:
            for name, specifier in self.table(self._entries[patterns], kind, patterns[0]).items():
                if (found := self._find(name, specifier)) is None:
                    raise self.damaged(f"it has no entry for {name}@{specifier}, which {patterns[0]} needs")
                yield from found

    def _node(self, patterns: tuple[str, ...], needs: tuple[str, ...]) -> LockedNode:
        entry = self._entries[patterns]
        if node := self._registry_node(patterns, entry):
            return LockedNode(node.name, node.version, node.integrity, platform=None, needs=needs)
        if any(split_specifier(pattern)[1].startswith(_LOCAL) for pattern in patterns):
            return LockedNode(needs=needs)
        if all(registry_package(*split_specifier(pattern)) for pattern in patterns):
            raise self.damaged(f"{patterns[0]} has no `version` or no `resolved`")
        raise self.not_in_registry(next(each for each in patterns if not registry_package(*split_specifier(each))))

    def _registry_node(self, patterns: tuple[str, ...], entry: Mapping[str, Any]) -> LockedNode | None:
        """Return the name, the version and the hashes of an entry, or None unless it comes from a registry."""
        packages = [registry_package(*split_specifier(pattern)) for pattern in patterns]
        version, resolved = entry.get("version"), entry.get("resolved")
        if not all(packages) or not isinstance(version, str) or not isinstance(resolved, str):
            return None
        # A resolution or an alias can put another package under a name, and then both patterns share the entry.
        aliased = [package for pattern, package in zip(patterns, packages, strict=True) if "@npm:" in pattern]
        package = (aliased or packages)[0]
        assert package is not None
        sha1 = re.search(r"#([0-9a-f]{40})\Z", resolved)
        fallback = f"sha1-{base64.b64encode(bytes.fromhex(sha1[1])).decode()}" if sha1 else ""
        return LockedNode(package[0], version, str(entry.get("integrity") or fallback))

    def _parse(self) -> dict[tuple[str, ...], dict[str, Any]]:
        """Return the fields of each entry, by the patterns that resolve to it."""
        if (found := re.search(r"^# yarn lockfile v(\d+)$", self.text, re.MULTILINE)) and found[1] != "1":
            raise self.unknown_format(f"v{found[1]}", "v1 and the formats of Yarn 2 to 4", is_newer=True)
        entries: dict[tuple[str, ...], dict[str, Any]] = {}
        open_tables: list[dict[str, Any]] = []
        for number, line in enumerate(self.text.split("\n"), start=1):
            text = line.strip()
            if not text or text.startswith("#"):
                continue
            depth = (len(line) - len(line.lstrip(" "))) // 2
            del open_tables[depth:]
            pair = _PAIR.fullmatch(text)
            try:
                if depth == 0 and text.endswith(":") and (words := re.findall(_WORD, text[:-1])):
                    open_tables.append(entries.setdefault(tuple(map(_unquoted, words)), {}))
                elif depth == len(open_tables) == 1 and text.endswith(":"):
                    open_tables.append({})
                    open_tables[0][_unquoted(text[:-1])] = open_tables[1]
                elif depth == len(open_tables) > 0 and pair:
                    open_tables[-1][_unquoted(pair[1])] = _unquoted(pair[2])
                else:
                    raise ValueError(text)
            except ValueError:
                raise self.damaged(f"line {number} is not an entry or a field of one") from None
        return entries


def _unquoted(word: str) -> str:
    return str(json.loads(word)) if word.startswith('"') else word


def _last_name(path: str) -> str:
    """Return the package that a key of `resolutions`, such as `**/@scope/name`, ends with."""
    parts = path.split("/")
    return "/".join(parts[-2:] if len(parts) > 1 and parts[-2].startswith("@") else parts[-1:])


def _block(patterns: tuple[str, ...], entry: Mapping[str, Any]) -> str:
    """Write an entry in the lock's format."""
    lines = [", ".join(map(json.dumps, patterns)) + ":"]
    for key, value in entry.items():
        if isinstance(value, dict):
            lines += [f"  {key}:", *(f"    {json.dumps(name)} {json.dumps(each)}" for name, each in value.items())]
        elif value or key == "uid":
            lines.append(f"  {key} {json.dumps(value)}")
    return "".join(f"{line}\n" for line in lines)
