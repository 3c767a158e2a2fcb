"""The state that the steps of `envbuild init` share while they look at one Python project."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.checks import read_toml
from envbuild_builder.ecosystems.python.readers.source import read_wanted
from envbuild_builder.ecosystems.python.starter.environment import read_offer
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.releases import RELEASES, Release
from envbuild_core.errors import InputError
from envbuild_core.text import read_text

PYPROJECT = "pyproject.toml"


class Survey:
    """A project's folder and its pyproject.toml, `top`, with the `notes` and `left_out` of the proposal so far."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.top = read_toml(folder / PYPROJECT)
        self.conda = read_offer(folder)
        self.pythons = {release.python: release for release in RELEASES.values()}
        """The versions of Python to consider, the likeliest first, by what `python.version` would say."""
        self.notes: list[str] = []
        self.left_out: list[str] = []
        self._read: dict[tuple[PythonOptions, Release], Wanted] = {}

    def text(self, name: str) -> str:
        """Return the text of one of the project's files, which is empty if there is no such file."""
        return read_text(self.folder / name) if (self.folder / name).is_file() else ""

    def read(self, options: PythonOptions, release: Release) -> Wanted:
        """Return what a spec with these options would ask for. Raises the `InputError` that `envbuild lock` would."""
        if (options, release) not in self._read:
            self._read[options, release] = read_wanted(self.folder / "envbuild.toml", release, options)
        return self._read[options, release]

    def readings(self, options: PythonOptions) -> Iterator[tuple[str, Wanted]]:
        """Yield each of `pythons` for which the options can be read, with what they ask for."""
        for version, release in self.pythons.items():
            try:
                yield version, self.read(options, release)
            except InputError:
                continue

    def readable(self, options: PythonOptions) -> dict[str, Wanted]:
        """Return the likeliest few `readings`, since a large lock is slow to read for every version."""
        return dict(islice(self.readings(options), len(RELEASES)))

    def names(self, options: PythonOptions) -> set[str]:
        """Return the packages that the options ask for directly, or that their lock or the environment file gives."""
        return {need.name for wanted in self.readable(options).values() for need in wanted.needs} | self.conda.names

    def was_read(self, options: PythonOptions, name: str) -> bool:
        """Return whether the options lead to the project's file `name`."""
        return any(self.folder / name in wanted.files for wanted in self.readable(options).values())
