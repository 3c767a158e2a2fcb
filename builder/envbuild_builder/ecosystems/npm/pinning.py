"""Turning a project into the lock's section: an artifact for each tarball, with every folder that it is unpacked to."""

import base64
import json
import re
import tarfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems.npm.engines import warn_of_engines
from envbuild_builder.ecosystems.npm.entries import NpmArtifact, NpmSection
from envbuild_builder.ecosystems.npm.natives import with_guest_natives
from envbuild_builder.ecosystems.npm.project import KINDS, NpmProject, check_from_registry
from envbuild_builder.ecosystems.npm.registry import download_tarball, list_versions
from envbuild_builder.ecosystems.npm.solver import solve
from envbuild_builder.ecosystems.npm.tree import Entry, Tree, installed, name_at, suits_guest
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.fetch.downloads import Download, find_cached, has_hash
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core import limits, progress
from envbuild_core.errors import InputError, MalformedError
from envbuild_core.guest_layout import GLOBAL_NODE_MODULES, NODE_MODULES, WORKSPACE
from envbuild_core.net.indexes import npm_registries

_NPM_PLACE = f"{GLOBAL_NODE_MODULES.lstrip('/')}/npm"
_COMPILERS = ("g++", "gcc", "libc6-dev", "libnode-dev", "make")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
_IGNORED_KEYS = ("patchedDependencies", "packageExtensions")
_LAYOUT_KEYS = ("dependencies", "optionalDependencies", "peerDependencies", "peerDependenciesMeta", "os", "cpu", "libc")


@dataclass(frozen=True)
class _Tarball:
    """A downloaded package, and what its tarball says about it."""

    artifact: NpmArtifact
    manifest: Mapping[str, Any]
    """Its package.json."""
    native: bool
    """Whether node-gyp would compile it."""

    @property
    def has_scripts(self) -> bool:
        """Whether npm would run anything when it installs the package."""
        scripts = self.manifest.get("scripts")
        return self.native or (isinstance(scripts, dict) and any(map(scripts.get, _INSTALL_SCRIPTS)))


def pin(request: LockRequest[NpmSection], project: NpmProject, allow_scripts: Sequence[str]) -> NpmSection:
    """Return the section for `project`, in which only the packages in `allow_scripts` may run install scripts."""
    with Fetcher(request.home) as fetcher:
        return _NpmPinner(request, project, fetcher).section(allow_scripts)


class _NpmPinner:
    """The state of one run of `pin`."""

    def __init__(self, request: LockRequest[NpmSection], project: NpmProject, fetcher: Fetcher) -> None:
        self._request, self._project, self._fetcher = request, project, fetcher
        self._what = str(project.files[0] if project.files else request.spec.path)
        previous = request.previous.artifacts if request.previous else ()
        self._kept = [old for old in previous if old.name not in request.upgrade]

    def section(self, allow_scripts: Sequence[str]) -> NpmSection:
        """Lay out the tree, and download each tarball in it to learn its hash and whether it has scripts."""
        entries = self._entries()
        links: dict[str, str] = {}
        places: dict[tuple[str, str], list[str]] = {}
        for place, entry in entries.items():
            if entry.get("link"):
                links[f"/{place}"] = f"{WORKSPACE}/{entry['resolved']}"
            else:
                places.setdefault((name_at(place, entry), entry["version"]), []).append(place)
        keys = sorted(places)
        tarballs = self._fetcher.each(lambda key: self._tarball(*key, entries[places[key][0]]), keys)
        artifacts, skipped, needs_compilers = [], set(), False
        manifests = {}
        for (name, version), tarball in zip(keys, tarballs, strict=True):
            if not suits_guest(tarball.manifest):  # Older package-lock.json files do not record `libc`.
                continue
            manifests[f"{name} {version}"] = tarball.manifest
            runs_scripts = tarball.has_scripts and name in allow_scripts
            targets = tuple(f"/{place}" for place in places[name, version])
            artifacts.append(replace(tarball.artifact, targets=targets, scripts=runs_scripts))
            if runs_scripts and tarball.native:
                needs_compilers = True
            if tarball.has_scripts and not runs_scripts:
                skipped.add(name)
        warn_of_engines(self._request.spec.release, self._project.own, manifests)
        if skipped:
            progress.note(f"Install scripts will not run unless named in allow_scripts: {', '.join(sorted(skipped))}")
        for name in sorted(set(allow_scripts) - {artifact.name for artifact in artifacts}):
            progress.warn(f"allow_scripts names {name}, which is not among the npm packages")
        return NpmSection(
            artifacts=tuple(artifacts),
            links=links,
            debian_packages=("nodejs",),
            debian_build_packages=_COMPILERS if needs_compilers else (),
        )

    def _entries(self) -> dict[str, Entry]:
        """Return everything to install, by place: the project's own tree if it has one, or else a solved one."""
        project = self._project
        if project.tree is None:
            self._warn_of_ignored_keys()
            manifest = {key: dict(table) for key, table in project.manifest.items()}
            for kind in manifest.keys() & set(KINDS):
                for name, wanted in project.manifest[kind].items():
                    check_from_registry(name, wanted, self._what)
                    if project.added.get(name, "*") != "*":
                        del manifest[kind][name]
            added = {name: wanted for name, wanted in project.added.items() if not _depends_on(manifest, name)}
            entries = self._solve(
                manifest | {"dependencies": manifest.get("dependencies", {}) | added}, self._old_tree()
            )
        else:
            entries = installed(with_guest_natives(project.tree, self._what, self._fetcher), self._what)
            if project.added:
                entries |= self._added_beside(entries)
        return entries | self._npm_itself()

    def _warn_of_ignored_keys(self) -> None:
        """Name the keys of a package.json that would change what npm installs, and that are not passed on to it."""
        for what, manifest in self._project.own.items():
            for key in filter(manifest.get, _IGNORED_KEYS):
                progress.warn(f"{what}: `{key}` is not applied, so the image has those packages as they were published")

    def _solve(self, manifest: Mapping[str, Any], seed: Tree, *, shallow: bool = False) -> dict[str, Entry]:
        """Have npm lay out a tree for `manifest` that keeps what it can of `seed`, and return the guest's part."""
        if not any(map(manifest.get, KINDS)):
            return {}
        request = self._request
        return installed(solve(manifest, seed, request.spec.release, request.home, shallow=shallow), self._what)

    def _added_beside(self, locked: Tree) -> dict[str, Entry]:
        """Lay out the spec's own packages beside the project's `locked` tree.

        Each has its dependencies below it, so that no pin of the project moves.
        """
        theirs = {place: entry for place, entry in locked.items() if "version" in entry}
        pins = {place: {"name": name_at(place, entry), "version": entry["version"]} for place, entry in theirs.items()}
        seed = {place: entry for place, entry in self._old_tree().items() if _top_place(place) not in locked}
        seed |= {place: pin for place, pin in pins.items() if place == _top_place(place) and self._is_added(place)}
        ours = self._solve({"dependencies": self._project.added}, seed, shallow=True)
        for place in filter(self._is_added, ours.keys() & theirs.keys()):
            if (version := theirs[place]["version"]) != ours[place]["version"]:
                problem = f"`npm.packages` asks for another {name_at(place, {})} than the {version} in {self._what}"
                raise InputError(problem, hint="remove it from the spec, or change it in the project")
        return {place: entry for place, entry in ours.items() if _top_place(place) not in locked}

    def _is_added(self, place: str) -> bool:
        return place.removeprefix("node_modules/") in self._project.added

    def _old_tree(self) -> dict[str, Entry]:
        """Return the kept pins of the old lock as a tree for npm, with dependencies read from the tarballs."""

        def entries(old: NpmArtifact) -> dict[str, Entry]:
            try:
                manifest = self._tarball(old.name, old.version, {}).manifest
            except UnavailableError as error:
                if not error.absent:
                    raise
                return {}
            entry = {key: manifest[key] for key in _LAYOUT_KEYS if key in manifest}
            if bundled := manifest.get("bundleDependencies") or manifest.get("bundledDependencies"):
                names = bundled if isinstance(bundled, list) else list(entry.get("dependencies", ()))
                entry["bundleDependencies"] = names
            places = [target[1:] for target in old.targets if target.startswith(f"{NODE_MODULES}/")]
            return {place: {"name": old.name, "version": old.version, **entry} for place in places}

        seeded = [old for old in self._kept if old.targets != (f"/{_NPM_PLACE}",)]
        seed = {place: entry for found in self._fetcher.each(entries, seeded) for place, entry in found.items()}
        return {place: entry for place, entry in seed.items() if all(each in seed for each in _enclosing_places(place))}

    def _npm_itself(self) -> dict[str, Entry]:
        """Pin npm itself, as one tarball from the registry. Debian's npm would bring some 400 packages."""
        major = self._request.spec.release.npm
        for old in self._kept:
            if f"/{_NPM_PLACE}" in old.targets and old.version.startswith(f"{major}."):
                return {_NPM_PLACE: {"version": old.version}}
        fetcher, versions = self._fetcher, {}
        try:
            sources = fetcher.mirrors(npm_registries).default
            versions = fetcher.client.first("npm", sources, lambda registry: list_versions(fetcher, registry, "npm"))
        except UnavailableError as error:
            if not error.absent:
                raise
        releases = [text for text in versions if re.fullmatch(rf"{major}\.\d+\.\d+", text)]
        if not releases:
            progress.warn(f"the registry has no npm {major}, so the image will have Node without the npm command")
            return {}
        newest = max(releases, key=lambda text: tuple(map(int, text.split("."))))
        return {_NPM_PLACE: {"version": newest, "integrity": versions[newest].get("integrity")}}

    def _tarball(self, name: str, version: str, entry: Entry) -> _Tarball:
        """Get a package's tarball, which must have the hashes that `entry` and the old lock give for it."""
        what, path = f"{name} {version}", f"{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        hashes = _hashes(str(entry.get("integrity") or ""))
        old = next((old for old in self._kept if old.path == path), None)
        download = find_cached(old.sha256, self._request.home) if old else None
        if not download or not all(has_hash(download.path, *pair) for pair in hashes.items()):
            download = download_tarball(self._fetcher, what, path, hashes | ({"sha256": old.sha256} if old else {}))
        artifact = NpmArtifact(
            name=name,
            version=version,
            registry="npm",
            path=path,
            size=download.size,
            sha256=download.sha256,
            install=True,
            targets=(),
        )
        return _Tarball(artifact, *_read_tarball(download, what))


def _depends_on(manifest: Mapping[str, Any], name: str) -> bool:
    return any(name in manifest.get(kind, ()) for kind in KINDS)


def _top_place(place: str) -> str:
    """Return the place in the top-level node_modules that is or holds `place`."""
    return place.partition("/node_modules/")[0]


def _enclosing_places(place: str) -> Iterable[str]:
    return (place[: match.start()] for match in re.finditer("/node_modules/", place))


def _hashes(integrity: str) -> dict[str, str]:
    """Return the hashes in an `integrity` field, in hex, by algorithm."""
    found = {}
    for algorithm, value in re.findall(r"\b(sha1|sha256|sha384|sha512)-([A-Za-z0-9+/=]+)", integrity):
        with suppress(ValueError):
            value = base64.b64decode(value).hex()
        found[algorithm] = value
    return found


def _read_tarball(download: Download, what: str) -> tuple[dict[str, Any], bool]:
    """Return a tarball's package.json, and whether node-gyp would compile the package."""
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
