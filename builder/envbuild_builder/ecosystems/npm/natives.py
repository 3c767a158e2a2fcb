"""Adding the guest's native packages to a package-lock.json that was made on another platform.

A tool such as rollup has an optional dependency for each platform's binary. npm is meant to lock them all, but some
versions keep only those that are installed when they make a lock from an existing node_modules. The tool then crashes
on any other platform.

A missing package is added only when the project's lock decides its version, and when its own `os` or `cpu` shows that
it is made for the guest. No entry of the project's is changed. Whatever else is missing is named in a warning.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from envbuild_builder.ecosystems.npm.names import registry_package
from envbuild_builder.ecosystems.npm.registry import list_manifests
from envbuild_builder.ecosystems.npm.tree import Entry, Tree, find_place, installed, suits_guest
from envbuild_builder.ecosystems.npm.versions import exact_version, satisfies
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import UnavailableError
from envbuild_core import limits, progress
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact
from envbuild_core.net.indexes import npm_registries
from envbuild_core.platform import PLATFORM

_OTHER_PLATFORM = re.compile(
    r"(^|[/_-])(aix|android|darwin|(free|net|open)bsd|openharmony|sunos|win32|windows|wasm32|(linux)?musl"
    r"|arm|arm64|aarch64|ia32|loong(arch)?64|mips64el|(power|p)pc64(le)?|riscv64|s390x)($|[_-])"
)
"""A name that shows a package to be for another platform. It saves looking up a score of packages for each tool."""
_COPIED_KEYS = ("version", "os", "cpu", "libc", "dependencies", "optionalDependencies")


class _OptionalDependency(NamedTuple):
    """An entry of a package's `optionalDependencies`."""

    owner: str
    """The place of the package that has it."""
    name: str
    wanted: str


def with_guest_natives(tree: Tree, what: str, fetcher: Fetcher) -> Tree:
    """Return `tree` with the native packages that the guest needs and that it lacks. Messages call the tree `what`."""
    return _NativeFinder(tree, what, fetcher).complete()


class _NativeFinder:
    """The state of one run of `with_guest_natives`."""

    def __init__(self, tree: Tree, what: str, fetcher: Fetcher) -> None:
        self._locked, self._tree, self._what, self._fetcher = tree, dict(tree), what, fetcher
        self._pages: dict[str, dict[str, dict[str, Any]]] = {}
        """The manifest of each version, by the name of each package that was looked up."""
        self._added: list[str] = []
        self._looked_up = 0

    def complete(self) -> Tree:
        """Go through the packages from the top down, and then through those that this added, until none is new."""
        owners = [place for place, entry in self._tree.items() if "node_modules/" not in place and suits_guest(entry)]
        owners += sorted(installed(self._tree, self._what), key=lambda place: place.count("node_modules/"))
        while owners:
            before = set(self._tree)
            missing = [each for owner in owners for each in self._optional(owner) if not self._is_met(each)]
            self._look_up(missing)
            for dependency in missing:
                if not self._is_met(dependency) and (reason := self._add(dependency)):
                    self._warn(dependency, reason)
            owners = sorted(self._tree.keys() - before)
        if self._added:
            names = ", ".join(dict.fromkeys(self._added))
            progress.note(f"{self._what} lacks packages for {PLATFORM.description}, so these are added: {names}")
        return self._tree

    def _optional(self, owner: str) -> Iterator[_OptionalDependency]:
        """Yield the optional dependencies of a package, except those that it bundles or that are plainly foreign."""
        entry = self._tree[owner]
        bundled = entry.get("bundleDependencies")
        for name, wanted in _table(entry, "optionalDependencies").items():
            in_tarball = owner and isinstance(bundled, list) and name in bundled
            if not in_tarball and not _OTHER_PLATFORM.search(name.rpartition("/")[2]):
                yield _OptionalDependency(owner, name, str(wanted))

    def _is_met(self, dependency: _OptionalDependency) -> bool:
        """Return whether Node finds the dependency, and not another version's native package in its stead."""
        place = find_place(self._tree, dependency.owner, dependency.name)
        if place is None:
            return False
        entry, package = self._tree[place], registry_package(dependency.name, dependency.wanted)
        if not package or not _is_native(entry) or not suits_guest(entry):
            return True
        any_version = not re.search(r"\d", package[1])  # It is `*`, or a tag such as `latest`.
        return any_version or satisfies(str(entry.get("version")), package[1])

    def _look_up(self, missing: list[_OptionalDependency]) -> None:
        self._looked_up += len(missing)
        if self._looked_up > limits.MAX_ADDED_NPM_PACKAGES:
            problem = f"{self._what} lacks more than {limits.MAX_ADDED_NPM_PACKAGES} optional dependencies"
            raise InputError(problem, hint="delete it and node_modules, and run `npm install`")
        packages = filter(None, (registry_package(each.name, each.wanted) for each in missing))
        names = sorted({name for name, _ in packages} - self._pages.keys())
        self._pages |= zip(names, self._fetcher.each(self._page, names), strict=True)

    def _page(self, name: str) -> dict[str, dict[str, Any]]:
        """Return a package's manifests, or none if the registries lack it or withhold it.

        Any other failure is raised, since a passing fault must not decide what is locked.
        """
        fetcher = self._fetcher
        registries = fetcher.mirrors(npm_registries).of(name)
        try:
            return fetcher.client.first(name, registries, lambda registry: list_manifests(fetcher, registry, name))
        except UnavailableError as error:
            if all(failure.status in (401, 403, 404, 410) for failure in error.failures):
                return {}
            raise

    def _add(self, dependency: _OptionalDependency) -> str | None:
        """Add a dependency to the tree. Return the reason if it is left out although the guest may need it."""
        if not (package := registry_package(dependency.name, dependency.wanted)):
            return "it is not in a registry"
        name, wanted = package
        fitting = {version: each for version, each in self._pages[name].items() if satisfies(version, wanted)}
        if not fitting:
            return "your registry does not offer it"
        version = exact_version(wanted) or self._version_of_siblings(dependency)
        manifest = fitting.get(version or "")
        if not any(map(suits_guest, [manifest] if manifest else fitting.values())):
            return None
        if manifest is None:
            return "nothing in the file says which version to take"
        if not _is_native(manifest):
            return "it is not one platform's package, so it may have been left out on purpose"
        if not (place := self._free_place(dependency)):
            return "the file has another version in its place"
        for needed, needed_range in _table(manifest, "dependencies").items():
            found = self._tree.get(find_place(self._tree, place, needed) or "node_modules/", {})
            optional = needed in _table(manifest, "optionalDependencies")
            if not optional and not satisfies(str(found.get("version")), str(needed_range)):
                return f"it needs {needed}, which the file does not have in a fitting version"
        entry = {key: manifest[key] for key in _COPIED_KEYS if key in manifest}
        integrity = manifest["dist"].get("integrity")
        self._tree[place] = entry | {"name": name, "version": version, "integrity": integrity, "optional": True}
        self._added.append(f"{dependency.name} {version}")
        return None

    def _version_of_siblings(self, dependency: _OptionalDependency) -> str | None:
        """Return the version that the file gives the owner's native packages for other platforms, if it gives one.

        Only those that the owner asks for with the same range count, since such packages are released together.
        """
        table = _table(self._tree[dependency.owner], "optionalDependencies")
        names = [name for name, wanted in table.items() if wanted == dependency.wanted]
        places = filter(None, (find_place(self._locked, dependency.owner, name) for name in names))
        versions = {str(self._locked[place].get("version")) for place in places if not suits_guest(self._locked[place])}
        return versions.pop() if len(versions) == 1 else None

    def _free_place(self, dependency: _OptionalDependency) -> str | None:
        """Return the place for a dependency: beside its owner, or inside it if another version was added higher up."""
        above, in_modules, _ = dependency.owner.rpartition("node_modules/")
        found = find_place(self._tree, dependency.owner, dependency.name)
        if found is None:
            return f"{above}node_modules/{dependency.name}"
        inside = f"{dependency.owner}/node_modules/{dependency.name}"
        # An entry of the project's own is never hidden, since it may be there because of `overrides`.
        return inside if in_modules and found not in self._locked and found != inside else None

    def _warn(self, dependency: _OptionalDependency, reason: str) -> None:
        package = redact(f"{dependency.name}@{dependency.wanted}")
        owner = dependency.owner.rpartition("node_modules/")[2] or "the project"
        progress.warn(
            f"{self._what} lacks {package}, an optional dependency of {owner}, and it is left out: {reason}\n"
            "if the guest needs it, delete that file and node_modules, and run `npm install`"
        )


def _is_native(entry: Entry) -> bool:
    """Return whether a package is limited to some platforms."""
    return bool(entry.get("os") or entry.get("cpu"))


def _table(entry: Entry, key: str) -> Mapping[str, Any]:
    table = entry.get(key)
    return table if isinstance(table, dict) else {}
