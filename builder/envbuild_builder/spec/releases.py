"""The Debian releases that an image can be made of, and the versions of Python that it can have.

Debian is the base system of every image, so its release is a property of the whole spec: it decides which Python, C
library and Node the other ecosystems must choose packages for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Release:
    """A Debian release, and the versions of the interpreters and the C library that it keeps for its whole life."""

    name: str
    number: int
    python_full: str
    glibc: tuple[int, int]
    node: str
    npm: int
    """The newest major version of npm that runs on the release's Node."""

    @property
    def python(self) -> str:
        """Python's major and minor version, such as `3.13`."""
        return self.python_full.rpartition(".")[0]

    def has_python(self, version: str) -> bool:
        """Return whether `version`, with or without its patch number, is that of the release's Python."""
        return version in (self.python, self.python_full)

    def with_python(self, version: str) -> "Release":
        """Return the release with another Python. A version with no patch number stands for the newest known one."""
        if self.has_python(version):
            return self
        if version.count(".") == 1:
            version += f".{_NEWEST_PATCHES.get(version, 0)}"
        return replace(self, python_full=version)


RELEASES = {
    "trixie": Release("trixie", 13, "3.13.5", (2, 41), "20.19.2", 11),
    "bookworm": Release("bookworm", 12, "3.11.2", (2, 36), "18.19.0", 10),
}
DEFAULT_RELEASE = RELEASES["trixie"]

OLDEST_PYTHON = (3, 8)
_NEWEST_PATCHES = {"3.8": 20, "3.9": 23, "3.10": 22, "3.11": 17, "3.12": 15, "3.13": 16, "3.14": 8, "3.15": 1}
"""What conda-forge is known to have. This only guides advice: a spec may ask for a newer Python, and a lock gets it."""


def python_choices(allows: Callable[[str], bool] = lambda _: True) -> dict[str, Release]:
    """Return one choice for each minor version of Python that `allows` accepts, keyed by its `python.version`.

    Debian's come first, and then conda-forge's, the nearest to the default first. A key has a patch number only where
    the minor version alone would give a Python that is not allowed.
    """
    choices = {each.python: each for each in RELEASES.values() if allows(each.python_full)}
    debians = {each.python for each in RELEASES.values()}
    default = python_minor(DEFAULT_RELEASE.python)
    for minor in sorted(_NEWEST_PATCHES, key=lambda each: abs(python_minor(each) - default)):
        newest_first = [f"{minor}.{patch}" for patch in range(_NEWEST_PATCHES[minor], -1, -1)]
        fitting = next(filter(allows, newest_first), None)
        if fitting and minor not in choices:
            is_implied = fitting == newest_first[0] and minor not in debians
            choices[minor if is_implied else fitting] = DEFAULT_RELEASE.with_python(fitting)
    return choices


def python_minor(version: str) -> int:
    """Return the second number of a version of Python, such as 13 for `3.13.5`."""
    return int(version.split(".")[1])
