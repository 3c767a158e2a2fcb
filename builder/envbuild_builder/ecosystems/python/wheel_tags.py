"""The kinds of wheel that a guest can install."""

from collections.abc import Mapping

from packaging import tags

from envbuild_builder.spec.releases import Release
from envbuild_core.platform import PLATFORM

_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def tag_ranks(release: Release) -> Mapping[tags.Tag, int]:
    """Return the rank of each wheel tag that the guest supports, with the best at 0."""
    version = tuple(map(int, release.python.split(".")))
    interpreter, platforms = "cp" + release.python.replace(".", ""), []
    for minor in range(release.glibc[1], 4, -1):
        platforms.append(f"manylinux_2_{minor}_{PLATFORM.machine}")
        if minor in _OLD_MANYLINUX:
            platforms.append(f"{_OLD_MANYLINUX[minor]}_{PLATFORM.machine}")
    platforms.append(f"{PLATFORM.os}_{PLATFORM.machine}")
    supported = [
        *tags.cpython_tags(version, [interpreter], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}
