"""Decides which package each file belongs to, where several record the same one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from posixpath import dirname

from envbuild_attest.scan.cataloguers import debian, nix, npm, python, system
from envbuild_attest.scan.cataloguers.records import Found
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System

_BYTECODE = re.compile(r"(.*)/__pycache__/([^/]+?)\.[a-z]+-?\d+(?:\.opt-\d)?\.pyc", re.DOTALL)
_PYTHON_SITE = re.compile(r"/(?:dist|site)-packages(?:/[^/]+)?\Z")


class Ownership:
    """A package whose own record belongs to another package is a vendored copy, and owns no files itself."""

    def __init__(self, index: TreeIndex, found_system: System | None) -> None:
        self.packages: dict[str, Package] = {}
        self.owners: dict[str, str] = {}
        """A package's `ref` for each owned path."""
        self.recorded: dict[str, str] = {}
        """The hash that its owner records, for each path that has one."""

        for found in _system_packages(index, found_system):
            self._claim(found)
        for found in sorted([*python.catalogue(index), *npm.catalogue(index)], key=_depth):
            if carrier := self.owners.get(found.package.location):
                self._nest(found.package, self.packages[carrier])
            else:
                self._claim(found)
        for path in index.paths:
            match = path.endswith(".pyc") and _BYTECODE.fullmatch(path)
            if match and (owner := self.owners.get(f"{match[1]}/{match[2]}.py")):
                self.owners.setdefault(path, owner)

    def _claim(self, found: Found) -> None:
        ref = found.package.ref
        self.packages[ref] = found.package
        for path, recorded in found.files.items():
            if self.owners.setdefault(path, ref) is ref and recorded:
                self.recorded[path] = recorded

    def _nest(self, package: Package, carrier: Package) -> None:
        """What Debian installs as a Python or npm package is the Debian package itself, under another name."""
        if carrier.ecosystem == "deb" and (
            package.ecosystem == "npm" or _PYTHON_SITE.search(dirname(package.location))
        ):
            self.packages[carrier.ref] = replace(carrier, provides=tuple(sorted({*carrier.provides, package.purl})))
        else:
            self.packages[package.ref] = replace(package, parent=carrier.ref)


def _system_packages(index: TreeIndex, found_system: System | None) -> Iterator[Found]:
    yield from system.guest_agent(index)
    yield from nix.catalogue(index)
    yield from debian.catalogue(index, found_system)


def _depth(found: Found) -> int:
    return found.package.location.count("/")
