"""Chooses the packages of an inventory that have advisories, and works out where OSV files each one's advisories."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from envbuild_attest.scan.inventory import Inventory, Package

_INSTALLED_ECOSYSTEMS = {"pypi": "PyPI", "npm": "npm"}
_EMBEDDED_ECOSYSTEMS = _INSTALLED_ECOSYSTEMS | {"golang": "Go", "cargo": "crates.io", "maven": "Maven"}
# A release's own kernel is `linux`. A newer one that is offered beside it has a name such as `linux-6.1`.
_KERNEL_SOURCE = re.compile(r"linux(-signed-.+|-[0-9.]+)?")
_BASE_FILES_VERSION = re.compile(r"([0-9]+)(\.[0-9]+)*(\+deb[0-9]+u[0-9]+)?")

Copy = tuple[Package, ...]
"""One copy of a package, followed by the packages that carry it, from the nearest to the outermost."""


@dataclass(frozen=True)
class Subject:
    """One version of a package whose advisories are looked up, with all of its copies."""

    ecosystem: str | None
    """OSV's name for its ecosystem, such as `Debian:13`, or None if its advisories cannot be matched."""
    copies: tuple[Copy, ...]

    @property
    def package(self) -> Package:
        """The package, as its first copy describes it."""
        return self.copies[0][0]

    @property
    def name(self) -> str:
        """The name under which its advisories are filed. For Debian, that is its source package."""
        return self.package.source or self.package.name

    @property
    def version(self) -> str:
        """The version that goes with `name`."""
        return self.package.source_version or self.package.version

    @property
    def is_kernel(self) -> bool:
        """Whether it is built from the source of Debian's kernel, as the guest's kernel and its headers are."""
        return self.package.ecosystem == "deb" and _KERNEL_SOURCE.fullmatch(self.name) is not None

    @property
    def holder(self) -> str | None:
        """For an embedded package, the installed package that ships it, or the path of a file that none owns."""
        if not self.package.embedded:
            return None
        installed = next((each for each in self.copies[0] if not each.embedded), None)
        return f"{installed.name} {installed.version}" if installed else self.package.location


def subjects_of(inventory: Inventory) -> list[Subject]:
    """Return what to look up. An embedded package is a separate subject for each package that ships it."""
    by_ref = {package.ref: package for package in inventory.packages}
    jars: dict[str, list[Package]] = {}
    for package in inventory.embedded:
        if package.embedded == "jar":
            jars.setdefault(package.place, []).append(package)
    release = _release_by_base_files(inventory)
    subjects: dict[tuple[str, str | None], Subject] = {}
    for package in (*inventory.packages, *inventory.embedded):
        if not _has_own_advisories(package):
            continue
        copy = (package, *_outer_jars(package, jars), *_parents(package, by_ref))
        subject = Subject(_osv_ecosystem(package, release), (copy,))
        key = (package.purl, subject.holder)
        if earlier := subjects.get(key):
            subject = replace(earlier, copies=earlier.copies + subject.copies)
        subjects[key] = subject
    return list(subjects.values())


def _has_own_advisories(package: Package) -> bool:
    """Return False for envbuild's generic packages, such as the guest agent, and for what Debian answers for.

    Debian patches a vendored copy or a jar without changing its version, and files the advisory under its own package.
    It files none for the programs into which a Go module or a crate is linked.
    """
    if (package.parent or "").startswith("pkg:deb/"):
        return package.embedded in ("go-program", "rust-program")
    return package.ecosystem != "generic" or package.embedded is not None


def _outer_jars(package: Package, by_place: Mapping[str, list[Package]]) -> Iterator[Package]:
    place = package.place
    while len(place) > len(package.location):
        place = place.rpartition("!/")[0]
        yield from by_place.get(place, ())


def _parents(package: Package, by_ref: Mapping[str, Package]) -> Iterator[Package]:
    seen = set()
    while package.parent and package.parent in by_ref and package.parent not in seen:
        seen.add(package.parent)
        package = by_ref[package.parent]
        yield package


def _osv_ecosystem(package: Package, fallback_release: str | None) -> str | None:
    if package.embedded:
        return _EMBEDDED_ECOSYSTEMS.get(package.ecosystem) if package.version else None
    if package.ecosystem != "deb":
        return _INSTALLED_ECOSYSTEMS.get(package.ecosystem)
    vendor, _, stated = package.distro.partition("-")
    release = stated if vendor == "debian" else fallback_release
    return f"Debian:{release}" if release else None


def _release_by_base_files(inventory: Inventory) -> str | None:
    """Return the Debian release that the version of `base-files` gives, for a tree whose os-release names none."""
    for package in inventory.packages:
        if (package.ecosystem, package.name) == ("deb", "base-files"):
            match = _BASE_FILES_VERSION.fullmatch(package.version)
            return match[1] if match else None
    return None
