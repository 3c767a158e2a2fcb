"""Deciding which Debian packages to lock, and the role of each. `DebianArtifact.roles` describes the roles."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from envbuild_builder.ecosystems.debian.apt import DebianArchive, open_archive
from envbuild_builder.ecosystems.debian.entries import DebianArtifact, DebianSection
from envbuild_builder.ecosystems.debian.seed import SEED_PACKAGE, find_seed, seed_hash
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_core.errors import InputError
from envbuild_core.platform import PLATFORM

TOOLS_RELEASE = "trixie"
"""The release that the build's tools and the kernel come from, whichever release the image is made of."""

_BASE = ("?essential", "ca-certificates", "libstdc++6", "mawk", "python3")
_BASE_BY_RELEASE = {"bookworm": ("usr-is-merged",)}
_INITRD = (SEED_PACKAGE, "dmsetup", "e2fsprogs")
_TOOLS = (
    *_INITRD,
    *("bash", "bubblewrap", "coreutils", "cpio", "cryptsetup-bin", "erofs-utils"),
    *("findutils", "grep", "sed", "tar", "xz-utils", "zstd"),
)
# This tool is pure Python and is run by the image's own interpreter, so it is locked without its dependencies.
_WHEEL_INSTALLER = "python3-installer"
_KERNEL = f"linux-image-cloud-{PLATFORM.debian}"

_ByRole = dict[str, list[DebianArtifact]]


def pin(request: LockRequest[DebianSection], packages: list[str], build_packages: list[str]) -> DebianSection:
    """Return the section for an image with `packages`, whose build also has `build_packages`."""
    with ExitStack() as stack:
        return pin_from(open_archives(request, stack), request, packages, build_packages, {})


def open_archives(request: LockRequest[DebianSection], stack: ExitStack) -> dict[str, DebianArchive]:
    """Fetch the indexes of the image's release and of the tools' release. They can be used until `stack` closes."""
    names = sorted({request.spec.release.name, TOOLS_RELEASE})
    return {name: stack.enter_context(open_archive(name, request.home)) for name in names}


def pin_from(
    archives: Mapping[str, DebianArchive],
    request: LockRequest[DebianSection],
    packages: list[str],
    build_packages: list[str],
    retired: Mapping[str, str],
) -> DebianSection:
    """Do what `pin` does, with open indexes. `retired` has the date of each file that no mirror has, by its hash."""
    release = request.spec.release.name
    roles = _image_roles(archives[release], request, packages, build_packages)
    roles |= _tool_roles(archives[TOOLS_RELEASE], request)
    date = max(archive.date for archive in archives.values())
    artifacts = tuple(replace(item, date=retired.get(item.sha256, "")) for item in _merge(roles))
    seed = find_seed(artifacts)
    seed = replace(seed, snapshot_date=seed.date or date)
    seed_file = fetch_all([seed], request.home)[seed.sha256]
    return DebianSection(artifacts=artifacts, release=release, date=date, seed=seed_hash(seed_file))


def _image_roles(
    archive: DebianArchive, request: LockRequest[DebianSection], packages: list[str], build_packages: list[str]
) -> _ByRole:
    """Solve the base, then the spec's packages on top of it, then the build packages on top of those.

    Solving the base alone makes it the same for most images, so that Nix builds it only once.
    """
    pins = _kept_pins(request, {"base", "extra", "build"})
    pins |= {name: version for name, _, version in (text.partition("=") for text in packages) if version}
    essential = [*_BASE, *_BASE_BY_RELEASE.get(archive.release, ())]
    base = archive.closure(essential, pins)
    image = _on_top(archive, base, packages, pins)
    if image is None:  # Something that the spec asks for replaces a package of the usual base.
        base = image = archive.closure([*essential, *packages], pins)
    build_root = _on_top(archive, image, build_packages, pins)
    if build_root is None:
        archive.closure(build_packages, pins)  # If they cannot be installed even alone, this raises the better error.
        raise InputError(
            f"the build packages ({', '.join(build_packages)}) conflict with the image's own Debian packages",
            hint="move them from `build_packages` to `packages`",
        )
    return {
        "base": base,
        "extra": [item for item in image if item not in base],
        "build": [item for item in build_root if item not in image],
    }


def _on_top(
    archive: DebianArchive, below: list[DebianArtifact], wanted: list[str], pins: Mapping[str, str]
) -> list[DebianArtifact] | None:
    """Return `below` and what `wanted` adds to it, or None if apt finds no way to leave `below` as it is."""
    if not wanted:
        return below
    try:
        found = archive.closure([*(f"{item.name}={item.version}" for item in below), *wanted], pins)
    except InputError:
        return None
    return found if all(item in found for item in below) else None


def _tool_roles(archive: DebianArchive, request: LockRequest[DebianSection]) -> _ByRole:
    """Solve the build's tools, the part of them that goes into the initrd, and the kernel."""
    pins = _kept_pins(request, {"tools"})
    tools = archive.closure(_TOOLS, pins)
    in_initrd = {item.name for item in archive.closure(_INITRD, {item.name: item.version for item in tools})}
    upgrade_kernel = any(name.startswith("linux") for name in request.upgrade)
    kernel_pins = {} if upgrade_kernel else _kept_pins(request, {"kernel"})
    return {
        "tools": [*tools, archive.package(_WHEEL_INSTALLER, pins)],
        "initrd": [item for item in tools if item.name in in_initrd],
        "kernel": [archive.kernel(_KERNEL, kernel_pins)],
    }


def _kept_pins(request: LockRequest[DebianSection], roles: set[str]) -> dict[str, str]:
    """Return the old lock's version of each package that has one of `roles` and is not being upgraded."""
    previous = request.previous.artifacts if request.previous else ()
    upgrade = {name.lower() for name in request.upgrade}
    return {item.name: item.version for item in previous if roles.intersection(item.roles) and item.name not in upgrade}


def _merge(roles: Mapping[str, Iterable[DebianArtifact]]) -> tuple[DebianArtifact, ...]:
    """Return one artifact for each file, with all of its roles."""
    merged: dict[str, DebianArtifact] = {}
    for role, artifacts in roles.items():
        for item in artifacts:
            earlier = merged[item.sha256].roles if item.sha256 in merged else ()
            merged[item.sha256] = replace(item, roles=(*earlier, role))
    return tuple(sorted(merged.values(), key=lambda item: (item.name, item.version, item.sha256)))
