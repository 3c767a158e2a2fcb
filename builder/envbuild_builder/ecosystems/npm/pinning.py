"""From a project to the lock's section: one artifact for each tarball, with every place that it is unpacked to."""

import base64
import json
import re
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems import Request
from envbuild_builder.ecosystems.npm.project import KINDS, Project, check_from_registry
from envbuild_builder.ecosystems.npm.solver import solve
from envbuild_builder.ecosystems.npm.tree import Entry, Tree, installed, name_at, suits_guest
from envbuild_builder.fetch.downloads import Download, find_cached, has_hash
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_builder.lock.file import Artifact, Section
from envbuild_core import limits, progress
from envbuild_core.errors import InputError, MalformedError

_NPM_PLACE = "usr/local/lib/node_modules/npm"
_COMPILERS = ("g++", "gcc", "libc6-dev", "libnode-dev", "make")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
_LAYOUT_KEYS = ("dependencies", "optionalDependencies", "peerDependencies", "peerDependenciesMeta", "os", "cpu", "libc")


@dataclass(frozen=True)
class _Package:
    artifact: Artifact
    manifest: Mapping[str, Any]
    native: bool
    """Whether node-gyp would compile it."""

    @property
    def has_scripts(self) -> bool:
        scripts = self.manifest.get("scripts")
        return self.native or (isinstance(scripts, dict) and any(map(scripts.get, _INSTALL_SCRIPTS)))


def pin(request: Request, project: Project) -> Section:
    with Fetcher(request.home) as fetcher:
        return _Pinning(request, project, fetcher).section()


class _Pinning:
    def __init__(self, request: Request, project: Project, fetcher: Fetcher) -> None:
        self._request, self._project, self._fetcher = request, project, fetcher
        self._what = str(project.files[0] if project.files else request.spec.path)
        self._kept = [old for old in (request.previous or Section()).artifacts if old.name not in request.upgrade]

    def section(self) -> Section:
        assert self._request.spec.npm
        allowed, entries = self._request.spec.npm.allow_scripts, self._entries()
        links = {
            f"/{place}": f"/workspace/{entry['resolved']}" for place, entry in entries.items() if entry.get("link")
        }
        places: dict[tuple[str, str], list[str]] = {}
        for place, entry in entries.items():
            if not entry.get("link"):
                places.setdefault((name_at(place, entry), entry["version"]), []).append(place)
        keys = sorted(places)
        packages = self._fetcher.each(lambda key: self._package(*key, entries[places[key][0]]), keys)
        artifacts, skipped, native = [], set(), False
        for key, package in zip(keys, packages, strict=True):
            if not suits_guest(package.manifest):  # older locks do not record `libc`
                continue
            runs = package.has_scripts and key[0] in allowed
            details = {"install": True, "targets": [f"/{place}" for place in places[key]]}
            artifacts.append(replace(package.artifact, details=details | ({"scripts": True} if runs else {})))
            native |= runs and package.native
            skipped |= {key[0]} if package.has_scripts and not runs else set()
        if skipped:
            progress.note(f"Install scripts will not run unless named in allow_scripts: {', '.join(sorted(skipped))}")
        for name in sorted(set(allowed) - {artifact.name for artifact in artifacts}):
            progress.warn(f"allow_scripts names {name}, which is not among the npm packages")
        more = ({"links": links} if links else {}) | ({"debian_build_packages": list(_COMPILERS)} if native else {})
        return Section(tuple(artifacts), {"debian_packages": ["nodejs"], **more})

    def _entries(self) -> dict[str, Entry]:
        project = self._project
        if project.tree is None:
            manifest = {key: dict(table) for key, table in project.manifest.items()}
            for kind in manifest.keys() & set(KINDS):
                for name, wanted in project.manifest[kind].items():
                    check_from_registry(name, wanted, self._what)
                    if project.added.get(name, "*") != "*":
                        del manifest[kind][name]
            added = {name: wanted for name, wanted in project.added.items() if not _asks(manifest, name)}
            entries = self._solve(manifest | {"dependencies": manifest.get("dependencies", {}) | added}, self._seed())
        else:
            entries = installed(project.tree, self._what)
            entries |= self._beside(entries) if project.added else {}
        return entries | self._npm()

    def _solve(self, manifest: Mapping[str, Any], seed: Tree, *, shallow: bool = False) -> dict[str, Entry]:
        if not any(map(manifest.get, KINDS)):
            return {}
        request = self._request
        return installed(solve(manifest, seed, request.spec.debian.release, request.home, shallow=shallow), self._what)

    def _beside(self, locked: Tree) -> dict[str, Entry]:
        """The spec's own packages, each with its dependencies below it, so that no pin of the project moves."""
        theirs = {place: entry for place, entry in locked.items() if "version" in entry}
        pins = {place: {"name": name_at(place, entry), "version": entry["version"]} for place, entry in theirs.items()}
        seed = {place: entry for place, entry in self._seed().items() if _top(place) not in locked}
        seed |= {place: pin for place, pin in pins.items() if place == _top(place) and self._is_added(place)}
        ours = self._solve({"dependencies": self._project.added}, seed, shallow=True)
        for place in filter(self._is_added, ours.keys() & theirs.keys()):
            if (version := theirs[place]["version"]) != ours[place]["version"]:
                problem = f"`npm.packages` asks for another {name_at(place, {})} than the {version} in {self._what}"
                raise InputError(problem, hint="remove it from the spec, or change it in the project")
        return {place: entry for place, entry in ours.items() if _top(place) not in locked}

    def _is_added(self, place: str) -> bool:
        return place.removeprefix("node_modules/") in self._project.added

    def _seed(self) -> dict[str, Entry]:
        """The old lock as npm's own, with each package's dependencies read from its tarball."""

        def entries(old: Artifact) -> dict[str, Entry]:
            try:
                manifest = self._package(old.name, old.version, {}).manifest
            except UnavailableError as error:
                if not error.absent:
                    raise
                return {}
            entry = {key: manifest[key] for key in _LAYOUT_KEYS if key in manifest}
            if bundled := manifest.get("bundleDependencies") or manifest.get("bundledDependencies"):
                names = bundled if isinstance(bundled, list) else list(entry.get("dependencies", ()))
                entry["bundleDependencies"] = names
            places = [target[1:] for target in old.details.get("targets", ()) if target.startswith("/node_modules/")]
            return {place: {"name": old.name, "version": old.version, **entry} for place in places}

        seeded = [old for old in self._kept if old.details.get("targets") != [f"/{_NPM_PLACE}"]]
        seed = {place: entry for found in self._fetcher.each(entries, seeded) for place, entry in found.items()}
        return {place: entry for place, entry in seed.items() if all(each in seed for each in _holders(place))}

    def _npm(self) -> dict[str, Entry]:
        """npm itself comes from the registry as one tarball. Debian's would bring some four hundred packages."""
        major = self._request.spec.debian.release.npm
        for old in self._kept:
            if f"/{_NPM_PLACE}" in old.details.get("targets", ()) and old.version.startswith(f"{major}."):
                return {_NPM_PLACE: {"version": old.version}}
        fetcher, versions = self._fetcher, {}
        try:
            sources = fetcher.npm_registries.default
            versions = fetcher.client.first("npm", sources, lambda registry: fetcher.npm_versions(registry, "npm"))
        except UnavailableError as error:
            if not error.absent:
                raise
        if not (releases := [text for text in versions if re.fullmatch(rf"{major}\.\d+\.\d+", text)]):
            progress.warn(f"the registry has no npm {major}, so the image will have Node without the npm command")
            return {}
        newest = max(releases, key=lambda text: tuple(map(int, text.split("."))))
        return {_NPM_PLACE: {"version": newest, "integrity": versions[newest].get("integrity")}}

    def _package(self, name: str, version: str, entry: Entry) -> _Package:
        what, path = f"{name} {version}", f"{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        hashes = _hashes(str(entry.get("integrity") or ""))
        old = next((old for old in self._kept if old.path == path), None)
        download = find_cached(old.sha256, self._request.home) if old else None
        if not download or not all(has_hash(download.path, *pair) for pair in hashes.items()):
            download = self._fetcher.download(what, "npm", path, hashes | ({"sha256": old.sha256} if old else {}))
        return _Package(Artifact(name, version, "npm", path, download.size, download.sha256), *_read(download, what))


def _asks(manifest: Mapping[str, Any], name: str) -> bool:
    return any(name in manifest.get(kind, ()) for kind in KINDS)


def _top(place: str) -> str:
    return place.partition("/node_modules/")[0]


def _holders(place: str) -> Iterable[str]:
    return (place[: match.start()] for match in re.finditer("/node_modules/", place))


def _hashes(integrity: str) -> dict[str, str]:
    found = {}
    for algorithm, value in re.findall(r"\b(sha1|sha256|sha384|sha512)-([A-Za-z0-9+/=]+)", integrity):
        with suppress(ValueError):
            value = base64.b64decode(value).hex()
        found[algorithm] = value
    return found


def _read(download: Download, what: str) -> tuple[dict[str, Any], bool]:
    """A tarball's package.json, and whether there is a binding.gyp beside it."""
    manifest, native = None, False
    try:
        with tarfile.open(download.path) as archive:
            for member in islice(archive, limits.MAX_PACKAGE_MEMBERS):
                name = "/".join(Path(member.name).parts[1:])
                native |= name == "binding.gyp"
                if name == "package.json" and member.isfile() and (file := archive.extractfile(member)):
                    manifest = json.loads(file.read(limits.MAX_PACKAGE_METADATA_BYTES).decode("utf-8-sig", "replace"))
    except (tarfile.TarError, zlib.error, EOFError, OSError, ValueError, RecursionError) as error:
        raise MalformedError(f"{what} is not a valid npm package: {error}") from None
    if not isinstance(manifest, dict):
        raise MalformedError(f"{what} is not a valid npm package: it has no package.json")
    return manifest, native and manifest.get("gypfile") is not False
