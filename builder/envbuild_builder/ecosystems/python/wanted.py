"""The Python packages that a spec asks for, in one form whichever kind of file listed them.

Each reader of a file format adds to a `Wanted`, which is then resolved. In this package, `where` is the file, and
perhaps the line or key, that an error message should name.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.project_indexes import ProjectIndex
from envbuild_builder.spec.releases import Release
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact
from envbuild_core.platform import PLATFORM


@dataclass(frozen=True)
class Need:
    """A requirement whose marker, if it had one, is true for the guest. Its name and extras are normalised."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    url: str | None = None
    hashes: tuple[str, ...] = ()
    """The hashes that the package's file may have, each as `algorithm:hex`. With none, any file will do."""
    settled: bool = False
    """Whether it comes from another tool's lock file, which has already chosen its dependencies."""
    filenames: tuple[str, ...] = ()
    """The names of the files that such a lock lists for the package."""
    ranges: tuple[str, ...] = ()
    """Specifiers of which the version must satisfy at least one. Poetry can ask for this, and pip cannot."""

    def pins_file_of(self, name: str) -> bool:
        """Return whether this pins the file of the package `name` by its hash."""
        return self.name == name and bool(self.hashes)

    def allows(self, version: Version) -> bool:
        """Return whether a version satisfies both `specifier` and `ranges`."""
        choices = (SpecifierSet(self.specifier) & each for each in self.ranges or ("",))
        return any(each.contains(version, prereleases=True) for each in choices)

    @property
    def requirement(self) -> str:
        """The name, extras and version specifier as pip writes them, without the URL or hashes."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return self.name + extras + self.specifier

    @property
    def identity(self) -> str:
        """A text that is equal for two needs that mean the same, whatever the project's folder or a URL's password.

        Locks store a hash of it, to tell whether they still fit their spec, so its form must not change.
        """
        if self.url and self.url.startswith("file:"):
            return f"{self.requirement} @ {self.url.rpartition('/')[2]} {self.hashes}"
        parts = [self.requirement]
        if self.url:
            parts.append(f"@ {redact(self.url)}")
        return " ".join([*parts, *self.hashes, *self.ranges])


@dataclass
class Wanted:
    """The requirements collected so far from a spec and the files that it names."""

    release: Release
    """The image's Debian release, with the version of the venv's Python, which decides which markers are true."""
    needs: list[Need] = field(default_factory=list)
    constraints: list[Need] = field(default_factory=list)
    """Limits on packages' versions, which do not themselves install anything."""
    files: list[Path] = field(default_factory=list)
    """The local files that were read."""
    warnings: list[str] = field(default_factory=list)
    """Messages for the user about what those files ask for and envbuild ignores."""
    indexes: list[ProjectIndex] = field(default_factory=list)
    """The indexes that those files name."""
    folders: dict[Path, str] = field(default_factory=dict)
    """The local folders that those files take packages from, each with a clause that says where it is named."""
    provided: frozenset[str] = frozenset()
    """The names of the packages that the sandbox installs from the workspace, and that no index may supply."""
    earlier_rules: bool = False
    """Whether to read the files as envbuild 0.1 did, which ignored the tables of uv, Poetry and PDM for the most part.

    That is only ever done to recognise a lock that it made.
    """

    def applies(self, marker: Marker | None, where: str, **more: str | frozenset[str]) -> bool:
        """Return whether an environment marker is true for the guest. `more` sets other variables, such as `extra`."""
        if marker is None:
            return True
        try:
            return marker.evaluate({**marker_environment(self.release), **more})
        except (ValueError, KeyError) as error:
            raise InputError(f"{where}: cannot evaluate the marker `{marker}`: {error}") from None

    def add(self, text: str, where: str, *, hashes: Iterable[str] = (), constraint: bool = False) -> None:
        """Parse a requirement, and add it to the needs or the constraints unless its marker excludes the guest."""
        requirement = parse_requirement(text, where)
        if self.applies(requirement.marker, where):
            need = replace(need_of(requirement), hashes=tuple(sorted(hashes)))
            if constraint:
                self.constraints.append(need)
            else:
                self.needs.append(need)

    def urls(self) -> dict[str, str]:
        """Return the address of each package that does not come from an index, with its variables not yet filled in.

        Raises `InputError` if one package has two addresses.
        """
        found: dict[str, str] = {}
        for need in (*self.needs, *self.constraints):
            if need.url and found.setdefault(need.name, need.url) != need.url:
                raise InputError(f"{need.name} is required from two different addresses", hint="keep one of them")
        return found


def parse_requirement(text: str, where: str) -> Requirement:
    """Parse a PEP 508 requirement. Raises `InputError`, with a hint and without any password, if it is not one."""
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError):
        hint = "write a name and perhaps a version, such as pandas>=2, or name @ URL"
        if re.fullmatch(r"[\w.-]+\s*[=@: ]\s*[0-9][\w.]*", text.strip()):
            hint = "write " + re.sub(r"\s*[=@: ]\s*", "==", text.strip())
        raise InputError(f"{where}: {redact(text)!r} is not a Python requirement", hint=hint) from None


def need_of(requirement: Requirement) -> Need:
    """Convert a requirement to a `Need`. The marker is dropped, so the caller must have evaluated it."""
    extras = tuple(sorted({canonicalize_name(extra) for extra in requirement.extras}))
    return Need(canonicalize_name(requirement.name), str(requirement.specifier), extras, requirement.url)


def marker_environment(release: Release) -> Mapping[str, str]:
    """Return the guest's value of every variable in environment markers, so that none is taken from the host."""
    return {
        "implementation_name": "cpython",
        "implementation_version": release.python_full,
        "os_name": "posix",
        "platform_machine": PLATFORM.machine,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": PLATFORM.system,
        "platform_version": "",
        "python_full_version": release.python_full,
        "python_version": release.python,
        "sys_platform": PLATFORM.os,
    }
