"""The Debian releases that an image can be made of.

Debian is the base system of every image, so its release is a property of the whole spec: it decides which Python, C
library and Node the other ecosystems must choose packages for.
"""

from dataclasses import dataclass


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


RELEASES = {
    "trixie": Release("trixie", 13, "3.13.5", (2, 41), "20.19.2", 11),
    "bookworm": Release("bookworm", 12, "3.11.2", (2, 36), "18.19.0", 10),
}
DEFAULT_RELEASE = RELEASES["trixie"]
