"""Reading what a spec and its package.json or package-lock.json ask of npm."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems.npm.names import is_npm_name
from envbuild_core.errors import InputError, check_format
from envbuild_core.net.endpoints import redact
from envbuild_core.text import read_text

KINDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
"""The keys of a package.json that list dependencies."""

_RANGE = re.compile(r"(?!\.)[\w .^~<>=|*+-]*", re.ASCII)
_OTHER_TOOLS = ("yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb")


@dataclass(frozen=True)
class NpmProject:
    """The dependencies that a spec and its project ask for."""

    manifest: Mapping[str, Any]
    """The dependencies and overrides of a package.json, and nothing that could run."""
    tree: Mapping[str, Mapping[str, Any]] | None
    """The `packages` of the project's package-lock.json, if `from` names one."""
    added: Mapping[str, str]
    """The spec's own `packages`, as a version range for each name."""
    files: tuple[Path, ...]

    def identity(self) -> dict[str, Any]:
        """Return what decides the lock, as JSON. Addresses are left out, since developers' registries differ."""
        tree = {
            place: {key: value for key, value in entry.items() if key != "resolved" or entry.get("link")}
            for place, entry in (self.tree or {}).items()
            if place
        }
        return {"manifest": self.manifest, "tree": tree, "packages": self.added}


def read_project(spec_path: Path, packages: Sequence[str], source: Path | None) -> NpmProject:
    """Read the spec's `npm.packages`, and the file `source` that its `npm.from` names."""
    added = dict(_parse_package(text, f"{spec_path}: `npm.packages`") for text in packages)
    if len(added) < len(packages):
        raise InputError(f"{spec_path}: `npm.packages` names a package twice", hint="use an alias: old@npm:name@1")
    if source is None:
        return NpmProject({}, None, added, ())
    if source.name in _OTHER_TOOLS:
        hint = 'use from = "package.json", or run `npm install --package-lock-only`'
        raise InputError(f"{spec_path}: `npm.from` cannot read {source.name}", hint=hint)
    document = _read_json(source)
    if "lockfileVersion" not in document:
        if document.get("workspaces"):
            raise InputError(f"{source} has workspaces", hint='run `npm install`, and use from = "package-lock.json"')
        return NpmProject(_manifest(document, source), None, added, (source,))
    tree = document.get("packages")
    check_format(str(source), document["lockfileVersion"], 3)
    if not isinstance(tree, dict) or not all(isinstance(entry, dict) for entry in tree.values()):
        hint = "run `npm install --package-lock-only --lockfile-version 3`"
        raise InputError(f"{source} is from npm 6 or older, or is damaged", hint=hint)
    return NpmProject(_manifest(tree.get("", {}), source), tree, added, (source,))


def check_from_registry(name: str, wanted: object, where: str) -> None:
    """Raise `InputError` unless the dependency `name@wanted` comes from a registry.

    Git, URL and folder dependencies are refused because npm would run their `prepare` scripts to pack them.
    """
    alias = re.fullmatch(r"npm:(@?[^@]+)(?:@(.*))?", str(wanted))
    version = (alias[2] or "") if alias else str(wanted)
    named = is_npm_name(name) and (not alias or is_npm_name(alias[1]))
    if not named or not _RANGE.fullmatch(version) or version.endswith((".tgz", ".tar", ".tar.gz")):
        problem = f"{where}: {redact(f'{name}@{wanted}')!r} is not a package in a registry"
        raise InputError(problem, hint="write name or name@version; git, URL and folder dependencies cannot be pinned")


def _parse_package(text: str, where: str) -> tuple[str, str]:
    """Split `name@range` into its parts. The name of a scoped package starts with another `@`."""
    name, _, wanted = text[1:].partition("@")
    name, wanted = text[0] + name.strip(), wanted.strip() or "*"
    check_from_registry(name, wanted, where)
    return name, wanted


def _manifest(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    manifest = {key: document[key] for key in (*KINDS, "peerDependenciesMeta", "overrides") if document.get(key)}
    for key, table in manifest.items():
        if not isinstance(table, dict):
            raise InputError(f"{path}: `{key}` must be an object")
    return manifest


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is neither a package.json nor a package-lock.json")
    return document
