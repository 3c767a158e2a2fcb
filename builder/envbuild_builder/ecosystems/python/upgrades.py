"""Moving single Python packages for `envbuild lock --fix`, or naming the project's tool that must move them."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packageurl import PackageURL
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envbuild_builder.ecosystems.python.catalogue import Catalogue
from envbuild_builder.ecosystems.python.entries import PythonSection
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.ecosystems.upgrades import Moves, Obstacle, PackageVersion, Upgrader, pinned_by_project
from envbuild_core.text import read_text

_COMMANDS = {
    "uv.lock": ("uv", "lock", "--upgrade-package", "{name}=={version}"),
    "poetry.lock": ("poetry", "update", "--lock", "{name}"),
    "pdm.lock": ("pdm", "update", "--no-sync", "{name}"),
    "Pipfile.lock": ("pipenv", "upgrade", "{name}"),
}
_GENERATED_BY = re.compile(r"^#\s+((uv pip compile|pip-compile|uv export)\b.*)$", re.MULTILINE)
"""The comment in which a tool that writes pinned requirements records its own command."""


class PythonUpgrader(Upgrader[PythonSection]):
    """Upgrades packages of the venv by solving again with tighter constraints.

    `read` collects the requirements that some options stand for, and `catalogue` lists what the indexes offer for
    those. `pin` solves again, given the section whose pins it should keep and more version specifiers by name.
    """

    def __init__(
        self,
        options: PythonOptions,
        read: Callable[[PythonOptions], Wanted],
        catalogue: Callable[[Wanted], Catalogue],
        pin: Callable[[PythonSection, Mapping[str, str]], PythonSection],
    ) -> None:
        self._options, self._source = options, options.source
        self._read, self._open_catalogue, self._pin = read, catalogue, pin

    @cached_property
    def _wanted(self) -> Wanted:
        return self._read(self._options)

    @cached_property
    def _of_the_spec(self) -> Wanted:
        return self._read(self._options._replace(source=None))

    @cached_property
    def _catalogue(self) -> Catalogue:
        return self._open_catalogue(self._wanted)

    def installed(self, section: PythonSection) -> list[PackageVersion]:
        """Return the packages of the venv. Those that only build others are not in the image."""
        return [_package(each.name, each.version) for each in section.artifacts if each.installed]

    def newer(self, section: PythonSection, package: PackageVersion) -> list[PackageVersion]:
        """Return the later releases that are not yanked. A pre-release counts only if the locked version is one too."""
        current = Version(package.version)
        if package.name in self._wanted.urls():
            return []
        return [
            _package(package.name, str(version))
            for version, candidate in sorted(self._catalogue.candidates(package.name).items())
            if version > current and candidate.usable and not candidate.file.yanked
            if current.is_prerelease or not version.is_prerelease
        ]

    def why_nothing_newer(self, package: PackageVersion) -> Obstacle | None:
        """Explain a package that does not come from an index."""
        if package.name in self._wanted.urls():
            return Obstacle("constraint", "it comes from git or a URL, so change that address to one with the fix")
        return None

    def obstacle(
        self, section: PythonSection, package: PackageVersion, choices: Sequence[PackageVersion]
    ) -> Obstacle | None:
        """Return the requirement, the project's lock or the version of Python that rules the choice out."""
        name, version = package.name, Version(choices[0].version)
        if needs := _ruling_out(self._of_the_spec, name, version):
            return Obstacle("constraint", f"the spec asks for {needs[0].requirement}")
        python = self._wanted.release.python_full
        supported = self._catalogue.candidates(name)[version].file.requires_python or ""
        with suppress(InvalidSpecifier):
            if not SpecifierSet(supported).contains(python, prereleases=True):
                return Obstacle("constraint", f"it needs Python {supported}, not {python}")
        needs = _ruling_out(self._wanted, name, version)
        if not needs:
            return None
        is_pinned = any(need.settled or need.specifier.startswith("==") for need in needs)
        if is_pinned and self._source and (pinned := _pinned_by(self._source, name, version)):
            return pinned
        asked = " or ".join(needs[0].ranges) or needs[0].specifier or " with the hashes of other files"
        return Obstacle("constraint", f"{self._source} asks for {name}{asked}")

    def resolve(self, section: PythonSection, moves: Moves) -> PythonSection:
        """Solve with each move as a constraint. No other package may go back, which would be the solver's easy way."""
        floors = {name: f">={Version(version).public}" for name, version, _ in self.installed(section)}
        return self._pin(section, floors | {choice.name: f"=={choice.version}" for choice in moves.values()})


def _package(name: str, version: str) -> PackageVersion:
    return PackageVersion(name, version, PackageURL("pypi", None, name, version).to_string())


def _ruling_out(wanted: Wanted, name: str, version: Version) -> list[Need]:
    """Return the requirements on a package that forbid `version`. One with hashes allows only the locked files."""
    needs = (need for need in (*wanted.needs, *wanted.constraints) if need.name == name)
    return [need for need in needs if need.settled or need.hashes or not need.allows(version)]


def _pinned_by(source: Path, name: str, version: Version) -> Obstacle | None:
    """Return the obstacle that `source` is if it is a lock or a requirements file, with its tool's command if known."""
    if source.name in ("pyproject.toml", "setup.cfg", "setup.py"):
        return None
    if words := _COMMANDS.get(source.name):
        return pinned_by_project(source, [word.format(name=name, version=version) for word in words])
    with suppress(ValueError):
        if header := _GENERATED_BY.search(read_text(source)):
            command = [*shlex.split(header[1]), "--upgrade-package", f"{name}=={version}"]
            return pinned_by_project(source, command, folder=_folder_of(command, source))
    return Obstacle("project-lock", f"{source} pins it; change that pin to {name}=={version}, or write the file again")


def _folder_of(command: Sequence[str], output: Path) -> Path:
    """Return the folder in which a recorded command ran, going by the path that it gives for its `output` file."""
    for word in command:
        parts = Path(word.removeprefix("--output-file=")).parts
        if parts and output.parts[-len(parts) :] == parts and not Path(word).is_absolute():
            return output.parents[len(parts) - 1]
    return output.parent
