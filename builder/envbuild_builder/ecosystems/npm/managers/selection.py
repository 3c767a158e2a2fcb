"""Choosing the packages of a lock file that its manager may ask for in the build, and downloading them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from envbuild_builder.ecosystems.npm.managers.model import LockedGraph, LockedNode, ManagerReader
from envbuild_builder.ecosystems.npm.names import is_npm_name
from envbuild_builder.ecosystems.npm.tarballs import Tarball, TarballRequest, Tarballs
from envbuild_builder.ecosystems.npm.tree import suits_guest
from envbuild_builder.ecosystems.npm.versions import satisfies
from envbuild_core.platform import PLATFORM

_VERSION = re.compile(r"\d[\w.+-]{0,255}", re.ASCII)
_NATIVE_NAME = re.compile(
    r"(?:^|[/_-])(aix|android|darwin|freebsd|linux|linuxmusl|netbsd|openbsd|openharmony|sunos|win32)"
    r"-(arm|arm64|ia32|loong64|mips64el|ppc64|riscv64|s390x|x64)(?:$|-)"
)
"""A name that states both an operating system and a CPU, such as `@esbuild/darwin-arm64`."""


class Selected(NamedTuple):
    """A tarball that the build's registry offers."""

    tarball: Tarball
    is_needed: bool
    """Whether the project reaches it through packages that suit the guest, so that the image must have it. Managers
    differ in whether they fetch and install the dependencies of a package that they skip."""


def select(reader: ManagerReader, graph: LockedGraph, tarballs: Tarballs, node_version: str) -> list[Selected]:
    """Return the tarball of every package that is not itself for another platform."""
    requests = {}
    for key, node in graph.nodes.items():
        if (node.name or node.version) and not (is_npm_name(node.name) and _VERSION.fullmatch(node.version)):
            raise reader.damaged(f"{key} has no valid name and version")
        if node.version and (node.is_always_fetched or _may_suit(node)):
            requests[key] = TarballRequest(node.name, node.version, node.integrity, node.checksum)
    found = tarballs.get_all(requests.values())
    offered = {key: found[request] for key, request in requests.items()}
    for key, tarball in list(offered.items()):
        if graph.nodes[key].platform is None and not suits_guest({**tarball.manifest, "libc": None}):
            del offered[key]  # Yarn 1, whose lock has no platforms, does not look at `libc`.
    needed = {requests[key] for key in _reached(graph, offered, node_version) & offered.keys()}
    return [Selected(found[request], request in needed) for request in sorted({requests[key] for key in offered})]


def _may_suit(node: LockedNode) -> bool:
    """Return False if the lock shows that a package is for another platform, which saves downloading it."""
    if node.platform is not None:
        return suits_guest(node.platform)
    found = _NATIVE_NAME.search(node.name)
    return not found or (found[1].startswith(PLATFORM.os) and found[2] == PLATFORM.npm)


def _reached(graph: LockedGraph, offered: Mapping[str, Tarball], node_version: str) -> set[str]:
    reached: set[str] = set()
    pending = list(graph.roots)
    while pending:
        key = pending.pop()
        node = graph.nodes[key]
        suits = _may_suit(node) and (key in offered or not node.version)
        if key not in reached and suits and (not node.node or satisfies(node_version, node.node)):
            reached.add(key)
            pending += node.needs
    return reached
