"""Finding the operating system, and what envbuild adds to it: the guest agent, the kernel and the initrd."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from envbuild_attest.scan.cataloguers.debian import debian_package
from envbuild_attest.scan.cataloguers.meta import objects, read_record, record_path
from envbuild_attest.scan.cataloguers.records import FoundPackage, is_word, line, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System
from envbuild_core.errors import MalformedError
from envbuild_core.guest_layout import ENVBUILD_FILES
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import INITRD, KERNEL
from envbuild_core.platform import PLATFORM

BOOT_LAYERS = (KERNEL, INITRD)

_RELEASE_FIELD = re.compile(r"""^([A-Z_]+)=["']?([^"'\n]*)""", re.MULTILINE)
_BANNER = re.compile(rb"Linux version (\d[!-~]{0,100}) \([ -~]{0,400}?\) #\d[ -~]{0,200}")
_BANNER_BYTES = 1024
_DEBIAN_BUILD = re.compile(r" Debian (\d[!-~]*) ")


def read_system(index: TreeIndex) -> System | None:
    """Return the operating system that os-release names, or None if the tree has no usable one."""
    release = dict(_RELEASE_FIELD.findall(index.text("/etc/os-release") or index.text("/usr/lib/os-release")))
    if not is_word(release.get("ID")):
        return None
    return System(release["ID"], line(release.get("VERSION_ID")), line(release.get("PRETTY_NAME", release.get("NAME"))))


def guest_agent(index: TreeIndex) -> Iterator[FoundPackage]:
    """Yield the package that owns envbuild's own folder, if the tree is an image that envbuild built."""
    if record := read_record(index, "image"):
        name, version = "envbuild-guest", line(record.get("envbuild"))
        package = Package(
            "generic",
            name,
            version,
            purl("generic", name, version),
            record_path("image"),
            description="envbuild's guest agent",
            supplier="envbuild",
            licenses=("Apache-2.0",),
        )
        entries = index.starting(f"{ENVBUILD_FILES}/")
        yield FoundPackage(package, {entry.path: "" for entry in entries if entry.kind != "dir"})


def boot_packages(index: TreeIndex, system: System | None, image: Image) -> Iterator[Package]:
    """Yield the Debian packages that the kernel and the initrd were made from. Each has its layer's digest."""
    record = read_record(index, "image")
    if isinstance(release := record.get("boot_release"), dict):  # Their release may be newer than the root's.
        system = System("debian", line(release.get("version")), "")
    if kernel := _kernel(system, record.get("kernel"), image):
        yield replace(kernel, description="The Linux kernel", digest=image.manifest.layers[KERNEL].digest)
    for each in objects(record, "initrd"):
        package = _recorded_package(system, each, INITRD)
        yield replace(package, description="Part of the initrd", digest=image.manifest.layers[INITRD].digest)


def _kernel(system: System | None, record: object, image: Image) -> Package | None:
    """Return the kernel's package. If the kernel states another version than was recorded, its own version wins."""
    release, banner = _banner(image)
    built = _DEBIAN_BUILD.search(banner)
    stated = built[1] if built else None
    if isinstance(record, dict):
        if stated in (None, record.get("version")):
            return _recorded_package(system, record, KERNEL)
        actual = record | {"version": stated, "source_version": stated}
        return replace(_recorded_package(system, actual, KERNEL), modified=True)
    return Package("generic", "linux", release, purl("generic", "linux", release), KERNEL) if release else None


def _banner(image: Image) -> tuple[str, str]:
    """Return the kernel's release and its whole `Linux version` line, or two empty strings if it has none."""
    step = 1 << 20
    for at in range(0, image.manifest.layers[KERNEL].size, step):
        match = _BANNER.search(os.pread(image.fileno(KERNEL), step + _BANNER_BYTES, at))
        if match and match.start() < step:
            return match[1].decode(), match[0].decode()
    return "", ""


def _recorded_package(system: System | None, record: Mapping[str, Any], layer: str) -> Package:
    name, version = record.get("package", ""), record.get("version", "")
    source, source_version = record.get("source") or name, record.get("source_version") or version
    if not all(map(is_word, (name, version, source, source_version))):
        raise MalformedError(f"{record_path('image')} has no valid package for {layer}")
    if source.startswith("linux-signed"):  # Debian files the kernel's advisories under the unsigned source.
        source, source_version = "linux", version
    package = debian_package(
        system, name, version, source=source, source_version=source_version, arch=PLATFORM.debian, location=layer
    )
    return replace(package, supplier="Debian")
