"""Debian packages: those of the image, the kernel, and the tools that build the image.

Each artifact has `roles`:

- `base` is in every image of its release, and `extra` is what the spec adds on top;
- `build` is installed only while source distributions are built and npm's scripts run;
- `tools` make the image, `initrd` is copied into the initrd, and `kernel` boots it.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from envbuild_builder.build.records import BUILD_LOCK
from envbuild_builder.ecosystems import Inputs, Request
from envbuild_builder.lock.file import Artifact, Section
from envbuild_builder.spec.loading import Spec
from envbuild_core.errors import InputError
from envbuild_core.files import locked

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.debian.apt import Archive

TOOLS_RELEASE = "trixie"
"""The tools and the kernel come from this release, whichever one the image is."""
INSTALLED_ROLES = frozenset({"base", "extra"})
SEED_PACKAGE = "busybox-static"

_BASE = ("?essential", "ca-certificates", "libstdc++6", "mawk", "python3")
_BASE_BY_RELEASE = {"bookworm": ("usr-is-merged",)}
_INITRD = (SEED_PACKAGE, "dmsetup", "e2fsprogs")
_TOOLS = (
    *_INITRD,
    *("bash", "bubblewrap", "coreutils", "cpio", "cryptsetup-bin", "erofs-utils"),
    *("findutils", "grep", "sed", "tar", "xz-utils", "zstd"),
)
_WHEEL_INSTALLER = "python3-installer"  # pure Python, run by the image's own interpreter: no dependency is locked
_KERNEL = "linux-image-cloud-amd64"


def inputs(spec: Spec) -> Inputs:
    debian = spec.debian
    return Inputs({"release": debian.release.name, "packages": debian.packages, "build": debian.build_packages})


def resolve(request: Request) -> Section:
    from envbuild_builder.build.seed import seed_hash
    from envbuild_builder.ecosystems.debian.apt import open_archive
    from envbuild_builder.fetch.fetcher import fetch_all

    release = request.spec.debian.release.name
    with ExitStack() as stack:
        names = sorted({release, TOOLS_RELEASE})
        archives = {name: stack.enter_context(open_archive(name, request.home)) for name in names}
        roles = _image(archives[release], request) | _tools(archives[TOOLS_RELEASE], request)
    date = max(archive.date for archive in archives.values())
    artifacts = _merge(roles)
    seed = next(replace(item, origin=date) for item in roles["tools"] if item.name == SEED_PACKAGE)
    with locked(request.home.lock_file(BUILD_LOCK), shared=True):
        busybox = seed_hash(fetch_all([seed], request.home)[seed.sha256])
    return Section(artifacts, {"release": release, "date": date, "seed": busybox})


def _image(archive: "Archive", request: Request) -> dict[str, list[Artifact]]:
    debian = request.spec.debian
    wanted = [*debian.packages, *request.needed("debian_packages")]
    for_building = [*debian.build_packages, *request.needed("debian_build_packages")]
    pins = _pins(request, {"base", "extra", "build"})
    pins |= {name: version for name, _, version in (text.partition("=") for text in wanted) if version}
    essential = [*_BASE, *_BASE_BY_RELEASE.get(debian.release.name, ())]
    base = archive.closure(essential, pins)
    image = _on_top(archive, base, wanted, pins)
    if image is None:  # something that the spec asks for replaces a package of the usual base
        base = image = archive.closure([*essential, *wanted], pins)
    builder = _on_top(archive, image, for_building, pins)
    if builder is None:
        archive.closure(for_building, pins)
        raise InputError(
            f"the build packages ({', '.join(for_building)}) conflict with the image's own Debian packages",
            hint="move them from `build_packages` to `packages`",
        )
    return {
        "base": base,
        "extra": [item for item in image if item not in base],
        "build": [item for item in builder if item not in image],
    }


def _on_top(
    archive: "Archive", below: list[Artifact], wanted: list[str], pins: Mapping[str, str]
) -> list[Artifact] | None:
    """`below` and what `wanted` adds to it, or None when apt finds no way to leave `below` as it is."""
    if not wanted:
        return below
    try:
        found = archive.closure([*(f"{item.name}={item.version}" for item in below), *wanted], pins)
    except InputError:
        return None
    return found if all(item in found for item in below) else None


def _tools(archive: "Archive", request: Request) -> dict[str, list[Artifact]]:
    pins = _pins(request, {"tools"})
    tools = archive.closure(_TOOLS, pins)
    in_initrd = {item.name for item in archive.closure(_INITRD, {item.name: item.version for item in tools})}
    kept = {} if any(name.startswith("linux") for name in request.upgrade) else _pins(request, {"kernel"})
    return {
        "tools": [*tools, archive.package(_WHEEL_INSTALLER, pins)],
        "initrd": [item for item in tools if item.name in in_initrd],
        "kernel": [archive.kernel(_KERNEL, kept)],
    }


def _pins(request: Request, roles: set[str]) -> dict[str, str]:
    previous = request.previous.artifacts if request.previous else ()
    upgrade = {name.lower() for name in request.upgrade}
    return {
        item.name: item.version
        for item in previous
        if roles.intersection(item.details.get("roles", ())) and item.name not in upgrade
    }


def _merge(roles: Mapping[str, Iterable[Artifact]]) -> tuple[Artifact, ...]:
    """One artifact for each file, with all of its roles."""
    merged: dict[str, Artifact] = {}
    for role, artifacts in roles.items():
        for item in artifacts:
            earlier = merged[item.sha256].details["roles"] if item.sha256 in merged else []
            merged[item.sha256] = replace(item, details={**item.details, "roles": [*earlier, role]})
    return tuple(sorted(merged.values(), key=lambda item: (item.name, item.version, item.sha256)))
