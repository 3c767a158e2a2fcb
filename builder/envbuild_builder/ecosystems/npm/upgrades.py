"""Moving single npm packages for `envbuild lock --fix`, or naming the project's manager that must move them.

npm keeps a locked version only while every package that needs it accepts it. So before npm is asked, each dependant
whose range rules out the fix is moved too, to its oldest version that does not, and so on up to the project itself.
"""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, cmp_to_key
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nodesemver

from envbuild_builder.ecosystems.npm.entries import NpmArtifact, NpmSection
from envbuild_builder.ecosystems.npm.names import KINDS, registry_package
from envbuild_builder.ecosystems.npm.project import NpmProject
from envbuild_builder.ecosystems.npm.registry import download_tarball, list_manifests
from envbuild_builder.ecosystems.npm.versions import exact_version, satisfies
from envbuild_builder.ecosystems.upgrades import Moves, Obstacle, PackageVersion, Upgrader, pinned_by_project
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core.errors import EnvbuildError
from envbuild_core.guest_layout import GLOBAL_NODE_MODULES, NODE_MODULES
from envbuild_core.net.indexes import npm_registries
from envbuild_core.text import read_text

_NPM = ("npm", "update", "--package-lock-only")
_COMMANDS = {
    "package-lock.json": _NPM,
    "npm-shrinkwrap.json": _NPM,
    "pnpm-lock.yaml": ("pnpm", "update", "--recursive", "--lockfile-only"),
    "yarn.lock": ("yarn", "up", "--recursive", "--mode=update-lockfile"),
    "bun.lock": ("bun", "update", "--lockfile-only"),
}
_YARN_1 = ("yarn", "upgrade")
"""Like Bun before 1.4, this moves only direct dependencies."""
_INSTALLED_KINDS = ("dependencies", "optionalDependencies", "peerDependencies")
_SHA512 = re.compile(r"sha512-([A-Za-z0-9+/]{86}==)")

_Plan = dict[PackageVersion, PackageVersion]


class NpmUpgrader(Upgrader[NpmSection]):
    """Upgrades packages by giving npm a tree that already has the chosen versions.

    `source` is the file in `npm.from`. `pin` lays the project out, given the section whose pins it should keep.
    """

    moves_others_far = False  # The dependants' moves are planned here, and npm moves the rest only within their ranges.

    def __init__(
        self, project: NpmProject, source: Path | None, fetcher: Fetcher, pin: Callable[[NpmSection], NpmSection]
    ) -> None:
        self._project, self._source, self._fetcher, self._pin = project, source, fetcher, pin
        self._pages: dict[str, Mapping[str, Mapping[str, Any]]] = {}
        self._plans: dict[tuple[PackageVersion, PackageVersion], _Plan] = {}

    def installed(self, section: NpmSection) -> list[PackageVersion]:
        """Return every locked package. Those that a tarball bundles are not locked on their own."""
        return [_package(each.name, each.version) for each in section.artifacts]

    def newer(self, section: NpmSection, package: PackageVersion) -> list[PackageVersion]:
        """Return the later releases. A pre-release counts only if it is of the same version as a locked pre-release."""
        later = [text for text in self._page(package.name) if exact_version(text) == text]
        later = [text for text in later if satisfies(text, f">{package.version}")]
        later.sort(key=cmp_to_key(lambda one, other: int(nodesemver.compare(one, other, loose=True))))
        return [_package(package.name, version) for version in later]

    def obstacle(
        self, section: NpmSection, package: PackageVersion, choices: Sequence[PackageVersion]
    ) -> Obstacle | None:
        """Return the project's lock, or the range of the spec or the project that no choice of dependants gets past."""
        artifact, choice = _artifact(section, package), choices[0]
        if _is_npm_itself(artifact):
            if satisfies(choice.version, f"^{package.version}"):
                return None
            return Obstacle("constraint", "the image's Node gets an earlier major version of it")
        if self._source and self._command and not (artifact.targets and all(map(self._is_the_specs, artifact.targets))):
            advice = "; if the command does not move it, force the version with `overrides` or `resolutions`"
            return pinned_by_project(self._source, [*self._command, package.name], advice)
        self._fetcher.each(self._page, sorted({each.name for each in self._movable(section)} - self._pages.keys()))
        plan = self._plan(section, package, choices, ())
        if isinstance(plan, str):
            return Obstacle("constraint", plan)
        self._plans[package, choice] = plan
        return None

    def resolve(self, section: NpmSection, moves: Moves) -> NpmSection:
        """Put the planned versions in the places of the old ones, and have npm complete that tree."""
        planned = dict(moves)
        for move in moves.items():
            planned |= self._plans.get(move, {})
        seeded = []
        for old in section.artifacts:
            choice = planned.get(_package(old.name, old.version))
            seeded.append(self._at_version(old, choice.version) if choice else old)
        return self._pin(replace(section, artifacts=tuple(seeded)))

    @cached_property
    def _command(self) -> Sequence[str] | None:
        """The command that upgrades a package in the project's own lock, or None if the project has no lock."""
        if self._source is None:
            return None
        if self._source.name == "yarn.lock" and "__metadata:" not in read_text(self._source):
            return _YARN_1
        return _COMMANDS.get(self._source.name, _NPM if self._project.tree is not None else None)

    def _is_the_specs(self, target: str) -> bool:
        """Return whether a folder in the image is there for the spec's own `packages`, and not for the project."""
        name = target.removeprefix(f"{NODE_MODULES}/").partition("/node_modules/")[0]
        return name in self._project.added and f"node_modules/{name}" not in (self._project.tree or {})

    def _movable(self, section: NpmSection) -> list[NpmArtifact]:
        """Return the packages whose versions envbuild chose, apart from npm itself."""
        chosen = (each for each in section.artifacts if not _is_npm_itself(each))
        return [each for each in chosen if not self._command or any(map(self._is_the_specs, each.targets))]

    def _page(self, name: str) -> Mapping[str, Mapping[str, Any]]:
        """Return the manifest of each version that the registry has of a package."""
        if name not in self._pages:
            fetcher = self._fetcher
            registries = fetcher.mirrors(npm_registries).of(f"{name}/-/")
            try:
                self._pages[name] = fetcher.client.first(name, registries, lambda at: list_manifests(fetcher, at, name))
            except UnavailableError as error:
                if not error.absent:
                    raise
                self._pages[name] = {}
        return self._pages[name]

    def _plan(
        self, section: NpmSection, package: PackageVersion, choices: Sequence[PackageVersion], below: tuple[str, ...]
    ) -> _Plan | str:
        """Return the moves that let `package` become the first of `choices`, or else words for what forbids that.

        `below` names the packages for whose sake it moves, which ends a cycle of dependencies.
        """
        choice = choices[0]
        overrides = self._project.manifest.get("overrides", {})
        own = {"the spec": {"dependencies": self._project.added}}
        if not self._command:
            own[str(self._source)] = {**self._project.manifest, "overrides": overrides}
        for who, manifest in own.items():
            for wanted in _ranges(manifest, (*KINDS, "overrides"), package.name):
                if satisfies(package.version, wanted) and not satisfies(choice.version, wanted):
                    return f"{who} asks for {package.name}@{wanted}"
        plan = {package: choice}
        if isinstance(overrides.get(package.name), str):
            return plan
        for dependant in (_package(each.name, each.version) for each in self._movable(section)):
            ranges = self._needs(dependant, package.name)
            if dependant.name in below or dependant.name == package.name:
                continue
            if any(satisfies(package.version, each) and not satisfies(choice.version, each) for each in ranges):
                further = self._plan_dependant(section, dependant, choices, (*below, package.name))
                if isinstance(further, str):
                    return f"{dependant.name} {dependant.version} needs {package.name}@{ranges[0]}, and {further}"
                plan |= further
        return plan

    def _plan_dependant(
        self, section: NpmSection, dependant: PackageVersion, choices: Sequence[PackageVersion], below: tuple[str, ...]
    ) -> _Plan | str:
        """Return the moves that take a dependant to its oldest version that accepts the first of `choices`."""

        def accepts(version: PackageVersion, choice: PackageVersion) -> bool:
            return all(satisfies(choice.version, wanted) for wanted in self._needs(version, choice.name))

        later = self.newer(section, dependant)
        nearest = next((each for each in later if any(accepts(each, choice) for choice in choices)), None)
        if nearest is None:
            return f"no later {dependant.name} accepts a fixed version"
        outcome = self._plan(section, dependant, later[later.index(nearest) :], below)
        if isinstance(outcome, str) or accepts(nearest, choices[0]):
            return outcome
        return f"{dependant.name} {nearest.version} needs a later version"  # The search comes to that choice next.

    def _needs(self, package: PackageVersion, name: str) -> list[str]:
        return list(_ranges(self._page(package.name).get(package.version, {}), _INSTALLED_KINDS, name))

    def _at_version(self, old: NpmArtifact, version: str) -> NpmArtifact:
        """Return an artifact like `old` for another version, whose tarball has the hash that the registry lists."""
        path = f"{old.name}/-/{old.name.rpartition('/')[2]}-{version}.tgz"
        listed = self._page(old.name).get(version)
        if listed is None:
            raise EnvbuildError(f"the registry has no {old.name} {version}")
        hashes = {"sha1": str(listed["dist"]["shasum"])} if listed["dist"].get("shasum") else {}
        if found := _SHA512.search(str(listed["dist"].get("integrity"))):
            hashes = {"sha512": base64.b64decode(found[1]).hex()}
        download = download_tarball(self._fetcher, f"{old.name} {version}", path, hashes)
        return replace(old, version=version, path=path, size=download.size, sha256=download.sha256)


def _package(name: str, version: str) -> PackageVersion:
    # `PackageURL` would lower the case of old names, and npm's advisories tell those apart.
    return PackageVersion(name, version, f"pkg:npm/{quote(name)}@{quote(version, safe='')}")


def _artifact(section: NpmSection, package: PackageVersion) -> NpmArtifact:
    return next(each for each in section.artifacts if (each.name, each.version) == (package.name, package.version))


def _is_npm_itself(artifact: NpmArtifact) -> bool:
    return all(target.startswith(f"{GLOBAL_NODE_MODULES}/") for target in artifact.targets) and bool(artifact.targets)


def _ranges(manifest: Mapping[str, Any], kinds: Sequence[str], name: str) -> Iterator[str]:
    """Yield each range in which a manifest asks for the package `name`, under its own name or an alias."""
    for kind in kinds:
        table = manifest.get(kind)
        for alias, wanted in table.items() if isinstance(table, Mapping) else ():
            might_match = alias == name or str(wanted).startswith("npm:")
            if might_match and (found := registry_package(alias, wanted)) and found[0] == name:
                yield found[1]
