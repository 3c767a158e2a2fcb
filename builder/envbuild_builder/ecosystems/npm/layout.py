"""Deciding the folder of each package that npm would install: those of an npm project, and the spec's own."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.entries import NpmArtifact, NpmSection
from envbuild_builder.ecosystems.npm.names import KINDS
from envbuild_builder.ecosystems.npm.natives import with_guest_natives
from envbuild_builder.ecosystems.npm.project import NpmProject, check_from_registry
from envbuild_builder.ecosystems.npm.solver import solve
from envbuild_builder.ecosystems.npm.tarballs import LAYOUT_KEYS, TarballRequest, Tarballs
from envbuild_builder.ecosystems.npm.tree import Entry, Tree, installed, name_at
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.guest_layout import GLOBAL_NODE_MODULES

_IGNORED_KEYS = ("patchedDependencies", "packageExtensions")


class TreePlanner:
    """Lays out the trees for one run of `lock`. `node` is the version of the image's Node."""

    def __init__(self, request: LockRequest[NpmSection], project: NpmProject, tarballs: Tarballs, node: str) -> None:
        self._request, self._project, self._tarballs, self._node = request, project, tarballs, node
        self._what = str(project.files[0] if project.files else request.spec.path)
        self._folder = "" if project.managed else project.folder or ""
        """The folder whose node_modules has the main tree. The spec's own packages are at the top of the image."""

    def entries(self) -> dict[str, Entry]:
        """Return the packages and the links, by their paths in the image."""
        project = self._project
        if project.tree is None:
            return _inside(self._folder, self._solved())
        locked = installed(with_guest_natives(project.tree, self._what, self._tarballs.fetcher), self._what)
        return _inside(self._folder, locked) | _inside("", self._added_beside(locked) if project.added else {})

    def links(self, entries: Mapping[str, Entry]) -> dict[str, str]:
        """Return the target of the link to each workspace member, and of those to the member's commands."""
        links, tree = {}, self._project.tree or {}
        for path, entry in entries.items():
            if entry.get("link"):
                place = str(entry.get("resolved", ""))
                folder = posixpath.normpath(f"{self._folder}/{place}")
                links[path] = posixpath.relpath(folder, posixpath.dirname(path))
                programs = f"{path.rpartition('/node_modules/')[0]}/node_modules/.bin"
                for name, file in _commands(path, self._project.members.get(place) or tree.get(place, {})):
                    links[f"{programs}/{name}"] = posixpath.relpath(path + file, programs)
        return links

    def _solved(self) -> dict[str, Entry]:
        """Return a new tree for the spec's packages, and for the project's package.json if `from` names that."""
        project = self._project
        if not project.managed:
            self._warn_of_ignored_keys()
        manifest = {key: dict(table) for key, table in project.manifest.items()}
        for kind in manifest.keys() & set(KINDS):
            for name, wanted in project.manifest[kind].items():
                check_from_registry(name, wanted, self._what)
                if project.added.get(name, "*") != "*":
                    del manifest[kind][name]
        added = {name: wanted for name, wanted in project.added.items() if not _depends_on(manifest, name)}
        manifest["dependencies"] = manifest.get("dependencies", {}) | added
        for place, member in project.members.items():
            for name, wanted in (pair for kind in KINDS for pair in member.get(kind, {}).items()):
                check_from_registry(name, wanted, f"the workspace {place} of {self._what}")
        if not project.members and not any(map(manifest.get, KINDS)):
            return {}
        return self._solve({"": manifest, **project.members}, self._old_tree())

    def _warn_of_ignored_keys(self) -> None:
        """Name the keys of a package.json that would change what npm installs, and that are not passed on to it."""
        for what, manifest in self._project.own.items():
            for key in filter(manifest.get, _IGNORED_KEYS):
                progress.warn(f"{what}: `{key}` is not applied, so the image has those packages as they were published")

    def _solve(self, manifests: Tree, seed: Tree, *, shallow: bool = False) -> dict[str, Entry]:
        """Have npm lay out a tree for `manifests` that keeps what it can of `seed`, and return the guest's part."""
        return installed(solve(manifests, seed, self._node, self._request.home, shallow=shallow), self._what)

    def _added_beside(self, locked: Tree) -> dict[str, Entry]:
        """Lay out the spec's own packages beside the project's `locked` tree.

        Each has its dependencies below it, so that no pin of the project moves.
        """
        theirs = {place: entry for place, entry in locked.items() if "version" in entry}
        pins = {place: {"name": name_at(place, entry), "version": entry["version"]} for place, entry in theirs.items()}
        seed = {place: entry for place, entry in self._old_tree().items() if _top_place(place) not in locked}
        seed |= {place: pin for place, pin in pins.items() if place == _top_place(place) and self._is_added(place)}
        ours = self._solve({"": {"dependencies": self._project.added}}, seed, shallow=True)
        for place in filter(self._is_added, ours.keys() & theirs.keys()):
            if (version := theirs[place]["version"]) != ours[place]["version"]:
                problem = f"`npm.packages` asks for another {name_at(place, {})} than the {version} in {self._what}"
                raise InputError(problem, hint="remove it from the spec, or change it in the project")
        return {place: entry for place, entry in ours.items() if _top_place(place) not in locked}

    def _is_added(self, place: str) -> bool:
        return place.removeprefix("node_modules/") in self._project.added

    def _old_tree(self) -> dict[str, Entry]:
        """Return the kept pins of the old lock as a tree for npm, with dependencies read from the tarballs."""
        previous = self._request.previous
        old_folder = previous.project.folder if previous and previous.project else ""

        def entries(old: NpmArtifact) -> dict[str, Entry]:
            try:
                manifest = self._tarballs.get(TarballRequest(old.name, old.version)).manifest
            except UnavailableError as error:
                if not error.absent:
                    raise
                return {}
            entry = {key: manifest[key] for key in LAYOUT_KEYS if key in manifest}
            if bundled := manifest.get("bundleDependencies") or manifest.get("bundledDependencies"):
                names = bundled if isinstance(bundled, list) else list(entry.get("dependencies", ()))
                entry["bundleDependencies"] = names
            places = [target.removeprefix(f"{old_folder}/").removeprefix("/") for target in old.targets]
            places = [place for place in places if _owner(place) in ("", *self._project.members)]
            return {place: {"name": old.name, "version": old.version, **entry} for place in places}

        kept = self._tarballs.kept
        seeded = [old for old in kept if not all(target.startswith(GLOBAL_NODE_MODULES) for target in old.targets)]
        trees = self._tarballs.fetcher.each(entries, seeded)
        seed = {place: entry for tree in trees for place, entry in tree.items()}
        return {place: entry for place, entry in seed.items() if all(each in seed for each in _enclosing_places(place))}


def _inside(folder: str, tree: Tree) -> dict[str, Entry]:
    return {f"{folder}/{place}": entry for place, entry in tree.items()}


def _commands(link: str, member: Entry) -> Iterator[tuple[str, str]]:
    """Yield the name of each command of a workspace member, and its file's path from the member's folder."""
    listed = member.get("bin")
    if isinstance(listed, str):  # The command has the package's name, which the member's `link` ends with.
        listed = {link: listed}
    for key, file in listed.items() if isinstance(listed, dict) else ():
        if (name := posixpath.basename(key)) not in ("", ".", ".."):
            yield name, posixpath.normpath(f"/{str(file).lstrip('/')}")


def _depends_on(manifest: Mapping[str, Any], name: str) -> bool:
    return any(name in manifest.get(kind, ()) for kind in KINDS)


def _top_place(place: str) -> str:
    """Return the place in the top-level node_modules that is or holds `place`."""
    return place.partition("/node_modules/")[0]


def _owner(place: str) -> str:
    """Return the folder of the member whose node_modules holds `place`, which is empty for the project itself."""
    return f"/{place}".partition("/node_modules/")[0][1:]


def _enclosing_places(place: str) -> Iterable[str]:
    """Return the places of the packages that `place` is nested in."""
    outer = (place[: match.start()] for match in re.finditer("/node_modules/", place))
    return (each for each in outer if "node_modules/" in each)
