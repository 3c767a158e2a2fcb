"""What differs between two inventories."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from envbuild_attest.scan.inventory import File, Inventory, Model, Package

Kind = Literal["added", "changed", "removed"]
KINDS: tuple[Kind, ...] = ("added", "changed", "removed")


@dataclass(frozen=True)
class Change:
    name: str
    """A package's name, or the path of a model or file."""
    before: Mapping[str, Any] | None
    after: Mapping[str, Any] | None

    @property
    def kind(self) -> Kind:
        return "added" if self.before is None else "removed" if self.after is None else "changed"

    def to_json(self) -> dict[str, Any]:
        """The thing as it is now, or last was. One that changed also has what it was, under `before`."""
        return dict(self.after or self.before or {}) | ({"before": self.before} if self.kind == "changed" else {})


@dataclass(frozen=True)
class Difference:
    packages: tuple[Change, ...]
    models: tuple[Change, ...]
    files: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.packages or self.models or self.files)

    def to_json(self) -> dict[str, dict[str, list[dict[str, Any]]]]:
        groups = {"packages": self.packages, "models": self.models, "files": self.files}
        return {
            title: {kind: [change.to_json() for change in changes if change.kind == kind] for kind in KINDS}
            for title, changes in groups.items()
        }


def difference(old: Inventory, new: Inventory) -> Difference:
    models = [{path: _model(model, path) for model in side.models for path in model.paths} for side in (old, new)]
    return Difference(
        tuple(_package_changes(old, new)),
        tuple(
            Change(path, models[0].get(path), models[1].get(path))
            for path in sorted(models[0] | models[1])
            if models[0].get(path) != models[1].get(path)
        ),
        tuple(sorted(_file_changes(old, new), key=lambda change: change.name)),
    )


def _package_changes(old: Inventory, new: Inventory) -> Iterator[Change]:
    """A package can be installed in several versions. Those that are the same on both sides are paired first."""
    sides: dict[tuple[str, str], tuple[list[Package], list[Package]]] = defaultdict(lambda: ([], []))
    for side, inventory in enumerate((old, new)):
        for package in inventory.packages:
            sides[package.ecosystem, package.purl.partition("@")[0].partition("?")[0]][side].append(package)
    for _, (before, after) in sorted(sides.items()):
        same = set(map(_state, before)) & set(map(_state, after))
        gone, come = ([package for package in side if _state(package) not in same] for side in (before, after))
        for was in gone:
            successor = min(come, key=lambda now: now.location != was.location, default=None)
            if successor:
                come.remove(successor)
            yield Change(was.name, _package(was), _package(successor) if successor else None)
        yield from (Change(now.name, None, _package(now)) for now in come)


def _state(package: Package) -> tuple[str, str]:
    """The digest alone would count bytecode that Python wrote as a change to the package."""
    return package.ref, package.digest if package.modified or package.ecosystem != "pypi" else ""


def _file_changes(old: Inventory, new: Inventory) -> Iterator[Change]:
    before = {file.path: file for file in old.files()}
    for now in new.files():
        was = before.pop(now.path, None)
        if was is None or (was.kind, was.mode, was.content) != (now.kind, now.mode, now.content):
            yield Change(now.path, was and _file(was), _file(now))
    yield from (Change(was.path, _file(was), None) for was in before.values())


def _package(package: Package) -> dict[str, Any]:
    return {key: getattr(package, key) for key in ("name", "version", "ecosystem", "purl", "location", "modified")}


def _model(model: Model, path: str) -> dict[str, Any]:
    return {"path": path, **{key: getattr(model, key) for key in ("digest", "format", "pickle", "risk")}}


def _file(file: File) -> dict[str, Any]:
    content = {"target": file.content} if file.kind == "symlink" else {"sha256": file.content or None}
    owner = file.owner and file.owner.partition("#")[0]
    return {"path": file.path, "mode": f"{file.mode:04o}", **content, "owner": owner}
