"""What a project asks for, in one form whichever file it came from."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envbuild_builder.spec.releases import Release
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact


@dataclass(frozen=True)
class Need:
    """A requirement that applies to the guest."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    url: str | None = None
    hashes: tuple[str, ...] = ()
    """If there are any, the file must have one of them. Each is `algorithm:hex`."""
    settled: bool = False
    """It comes from another tool's lock, which has already chosen its dependencies."""

    @property
    def requirement(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "") + self.specifier

    @property
    def identity(self) -> str:
        """Equal for two needs that mean the same, in whichever folder and with whichever password."""
        if self.url and self.url.startswith("file:"):
            return f"{self.requirement} @ {self.url.rpartition('/')[2]} {self.hashes}"
        return " ".join([self.requirement, *([f"@ {redact(self.url)}"] if self.url else []), *self.hashes])


@dataclass
class Wanted:
    release: Release
    needs: list[Need] = field(default_factory=list)
    constraints: list[Need] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def applies(self, marker: Marker | None, where: str, **more: str | frozenset[str]) -> bool:
        if marker is None:
            return True
        try:
            return marker.evaluate({**marker_environment(self.release), **more})
        except (ValueError, KeyError) as error:
            raise InputError(f"{where}: cannot evaluate the marker `{marker}`: {error}") from None

    def add(self, text: str, where: str, *, hashes: Iterable[str] = (), constraint: bool = False) -> None:
        requirement = parse_requirement(text, where)
        if self.applies(requirement.marker, where):
            need = replace(need_of(requirement), hashes=tuple(sorted(hashes)))
            (self.constraints if constraint else self.needs).append(need)

    def urls(self) -> dict[str, str]:
        """The address of each package that does not come from an index, as the project's file spells it."""
        found: dict[str, str] = {}
        for need in (*self.needs, *self.constraints):
            if need.url and found.setdefault(need.name, need.url) != need.url:
                raise InputError(f"{need.name} is asked for from two addresses", hint="keep one of them")
        return found


def parse_requirement(text: str, where: str) -> Requirement:
    try:
        return Requirement(text.strip())
    except (InvalidRequirement, RecursionError):
        hint = "write a name and perhaps a version, such as pandas>=2, or name @ URL"
        if re.fullmatch(r"[\w.-]+\s*[=@: ]\s*[0-9][\w.]*", text.strip()):
            hint = "write " + re.sub(r"\s*[=@: ]\s*", "==", text.strip())
        raise InputError(f"{where}: {redact(text)!r} is not a Python requirement", hint=hint) from None


def need_of(requirement: Requirement) -> Need:
    extras = tuple(sorted({canonicalize_name(extra) for extra in requirement.extras}))
    return Need(canonicalize_name(requirement.name), str(requirement.specifier), extras, requirement.url)


def marker_environment(release: Release) -> Mapping[str, str]:
    return {
        "implementation_name": "cpython",
        "implementation_version": release.python_full,
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": release.python_full,
        "python_version": release.python,
        "sys_platform": "linux",
    }
