"""Compares two inventories, for `envbuild diff` and for reporting what a sandbox has installed since it booted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from envbuild_attest.scan.inventory import File, Inventory, Package

Kind = Literal["added", "changed", "removed"]
KINDS: tuple[Kind, ...] = ("added", "changed", "removed")


@dataclass(frozen=True)
class Change:
    """A package, a model or a file that was added, changed or removed."""

    name: str
    """A package's name, or the path of a model or a file."""
    before: Mapping[str, Any] | None
    """Its details in the old inventory, or None if it was added."""
    after: Mapping[str, Any] | None
    """Its details in the new inventory, or None if it was removed."""

    @property
    def kind(self) -> Kind:
        """Whether it was `added`, `changed` or `removed`."""
        if self.before is None:
            return "added"
        if self.after is None:
            return "removed"
        return "changed"

    def to_json(self) -> dict[str, Any]:
        """Return its latest details. If it was changed, its earlier details are included under `before`."""
        details = dict(self.after or self.before or {})
        if self.kind == "changed":
            details["before"] = self.before
        return details


@dataclass(frozen=True)
class Difference:
    """All the changes from one inventory to another. It is false if there are none."""

    packages: tuple[Change, ...]
    models: tuple[Change, ...]
    files: tuple[Change, ...]
    embedded: tuple[Change, ...] = ()
    """The changes to the packages inside files. Each follows from a change in `files`."""

    def __bool__(self) -> bool:
        return bool(self.packages or self.models or self.files)

    def to_json(self) -> dict[str, dict[str, list[dict[str, Any]]]]:
        """Return the changes under `packages`, `models`, `files` and `embedded`, grouped by the kind of change."""
        groups = {"packages": self.packages, "models": self.models, "files": self.files, "embedded": self.embedded}
        return {
            title: {kind: [change.to_json() for change in changes if change.kind == kind] for kind in KINDS}
            for title, changes in groups.items()
        }


def difference(old: Inventory, new: Inventory) -> Difference:
    """Return the changes that lead from `old` to `new`."""
    return Difference(
        tuple(_package_changes(old.packages, new.packages)),
        tuple(_model_changes(old, new)),
        tuple(sorted(_file_changes(old, new), key=lambda change: change.name)),
        tuple(_embedded_changes(old, new)),
    )


def _embedded_changes(old: Inventory, new: Inventory) -> Iterator[Change]:
    """Yield the changes inside each package that ships others, and inside each file that no package ships.

    A file's path often has a version in it. So what an upgraded package still holds is no change, wherever it now is.
    """
    before, after = _embedded_by_carrier(old), _embedded_by_carrier(new)
    for carrier in sorted(before | after):
        held, holds = before.get(carrier, {}), after.get(carrier, {})
        removed = (package for purl, package in held.items() if purl not in holds)
        added = (package for purl, package in holds.items() if purl not in held)
        for change in _package_changes(removed, added):
            sides = (side and {**side, "carrier": carrier} for side in (change.before, change.after))
            yield Change(change.name, *sides)


def _embedded_by_carrier(inventory: Inventory) -> dict[str, dict[str, Package]]:
    """Return the embedded packages by their purls, under the name of their parent or else the path of their file."""
    names: dict[str | None, str] = {package.ref: package.name for package in inventory.packages}
    carriers: dict[str, dict[str, Package]] = defaultdict(dict)
    for package in inventory.embedded:
        carriers[names.get(package.parent, package.location)].setdefault(package.purl, package)
    return carriers


def _package_changes(old: Iterable[Package], new: Iterable[Package]) -> Iterator[Change]:
    """Yield the changes to packages, each of which can be installed in several versions and places.

    Copies that are the same in both inventories are set aside first. Each remaining old copy is then paired with a new
    one, in the same location if there is one. Those left over were removed or added.
    """
    old_copies, new_copies = _copies_by_package(old), _copies_by_package(new)
    for key in sorted(old_copies | new_copies):
        before, after = old_copies.get(key, []), new_copies.get(key, [])
        unchanged = set(map(_fingerprint, before)) & set(map(_fingerprint, after))
        removed = [package for package in before if _fingerprint(package) not in unchanged]
        added = [package for package in after if _fingerprint(package) not in unchanged]
        for package in removed:
            if added:
                successor = next((other for other in added if other.location == package.location), added[0])
                added.remove(successor)
                yield Change(package.name, _package_details(package), _package_details(successor))
            else:
                yield Change(package.name, _package_details(package), None)
        for package in added:
            yield Change(package.name, None, _package_details(package))


def _copies_by_package(packages: Iterable[Package]) -> dict[tuple[str, str], list[Package]]:
    """Group packages by their ecosystem and their purl without its version and qualifiers."""
    copies: dict[tuple[str, str], list[Package]] = defaultdict(list)
    for package in packages:
        copies[package.ecosystem, package.purl.partition("@")[0].partition("?")[0]].append(package)
    return copies


def _fingerprint(package: Package) -> tuple[str, str]:
    """Return a value that is equal for two copies of a package unless one counts as a change from the other."""
    if package.ecosystem in ("pypi", "conda") and not package.modified:
        # Importing a Python package writes bytecode files, which change its digest but not the package.
        return package.ref, ""
    return package.ref, package.digest


def _model_changes(old: Inventory, new: Inventory) -> Iterator[Change]:
    before, after = _model_details_by_path(old), _model_details_by_path(new)
    for path in sorted(before | after):
        if before.get(path) != after.get(path):
            yield Change(path, before.get(path), after.get(path))


def _file_changes(old: Inventory, new: Inventory) -> Iterator[Change]:
    unmatched = {file.path: file for file in old.files()}
    for after in new.files():
        before = unmatched.pop(after.path, None)
        if before is None:
            yield Change(after.path, None, _file_details(after))
        elif (before.kind, before.mode, before.content) != (after.kind, after.mode, after.content):
            yield Change(after.path, _file_details(before), _file_details(after))
    for before in unmatched.values():
        yield Change(before.path, _file_details(before), None)


def _package_details(package: Package) -> dict[str, Any]:
    return {key: getattr(package, key) for key in ("name", "version", "ecosystem", "purl", "location", "modified")}


def _model_details_by_path(inventory: Inventory) -> dict[str, dict[str, Any]]:
    return {
        path: {"path": path, "digest": model.digest, "format": model.format, "pickle": model.pickle, "risk": model.risk}
        for model in inventory.models
        for path in model.paths
    }


def _file_details(file: File) -> dict[str, Any]:
    content = {"target": file.content} if file.kind == "symlink" else {"sha256": file.content or None}
    owner_purl = None if file.owner is None else file.owner.partition("#")[0]
    return {"path": file.path, "mode": f"{file.mode:04o}", **content, "owner": owner_purl}
