"""From what is wanted to the lock's section: the venv's packages, and a build environment for each sdist."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems import Request
from envbuild_builder.ecosystems.python.catalogue import Catalogue, DistributionFile
from envbuild_builder.ecosystems.python.solver import Problem, solve
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.fetch.downloads import has_hash
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.variables import expand_variables
from envbuild_builder.lock.file import Artifact, Section
from envbuild_core import progress
from envbuild_core.digests import digest_bytes, short
from envbuild_core.errors import EnvbuildError, NetworkError
from envbuild_core.net.endpoints import redact

_COMPILERS = ("g++", "gcc", "libc6-dev", "make", "pkgconf", "python3-dev")


def pin(request: Request, wanted: Wanted, build_packages: Sequence[Need]) -> Section:
    for warning in dict.fromkeys(wanted.warnings):
        progress.warn(warning)
    with Fetcher(request.home) as fetcher:
        return _Pinning(request, wanted, build_packages, fetcher).section()


class _Pinning:
    def __init__(self, request: Request, wanted: Wanted, build_packages: Sequence[Need], fetcher: Fetcher) -> None:
        self._home, self._wanted, self._build_packages, self._fetcher = request.home, wanted, build_packages, fetcher
        self._catalogue = Catalogue(fetcher, wanted.release)
        moving = set(map(canonicalize_name, request.upgrade))
        self._kept = [item for item in (request.previous or Section()).artifacts if item.name not in moving]
        self._artifacts: dict[tuple[str, str], Artifact] = {}
        self._compiled = False
        self._urls = {name: expand_variables(name, url, request.home) for name, url in wanted.urls().items()}

    def section(self) -> Section:
        wanted = self._wanted
        preferred = {item.name: item.version for item in self._kept if item.details.get("install")}
        direct = {name: self._direct(name, url) for name, url in self._urls.items()}
        purpose = f"the Python packages for Python {wanted.release.python} on Linux"
        problem = Problem(purpose, wanted.needs, wanted.constraints, preferred, direct)
        for artifact in self._pin(problem, ()):
            guessed = artifact.details["kind"] == "sdist" and not problem.is_settled(artifact.name)
            marks = {"install": True} | ({"check_requires": True} if guessed else {})
            self._artifacts[artifact.name, artifact.sha256] = replace(artifact, details={**artifact.details, **marks})
        details: dict[str, Any] = {"version": wanted.release.python}
        if self._compiled:
            details["debian_build_packages"] = list(_COMPILERS)
        return Section(tuple(sorted(self._artifacts.values(), key=lambda item: item.path)), details)

    def _direct(self, name: str, url: str) -> DistributionFile:
        """A branch stays at its locked commit for as long as the requirement reads the same."""
        asked = [need for need in (*self._wanted.needs, *self._wanted.constraints) if need.name == name]
        need = replace(next(need for need in asked if need.url), specifier=max(need.specifier for need in asked))
        locked = [item for item in self._kept if item.name == name and item.details.get("asked") == _asked(url)]
        return self._catalogue.direct(need, url, str(locked[0].details.get("commit", "")) if locked else None)

    def _pin(self, problem: Problem, parents: tuple[str, ...]) -> list[Artifact]:
        chosen = solve(problem, self._catalogue, self._wanted.release, self._home)
        files = self._fetcher.each(lambda candidate: self._file(candidate, problem.hashes(candidate.name)), chosen)
        for candidate, file in zip(chosen, files, strict=True):
            if (file.name, file.sha256) not in self._artifacts:
                details: dict[str, Any] = {
                    "install": False,
                    "kind": "wheel" if file.filename.endswith(".whl") else "sdist",
                }
                if candidate.commit:
                    details |= {"commit": candidate.commit, "asked": _asked(self._urls[candidate.name])}
                built = {} if candidate.is_wheel else self._build_details(candidate, problem, parents)
                self._artifacts[file.name, file.sha256] = replace(file, details=details | built)
        return [self._artifacts[file.name, file.sha256] for file in files]

    def _file(self, candidate: DistributionFile, allowed: Sequence[str]) -> Artifact:
        """It is downloaded only if neither the index nor the old lock gives its size and hash."""
        file, path = candidate.file, f"{candidate.name}/{candidate.file.filename}"
        size, sha256 = file.size, file.hashes.get("sha256")
        for old in self._kept:
            if old.path == path and old.registry == candidate.registry == "python":
                if sha256 not in (None, old.sha256) and not allowed:
                    hint = f"if you trust the new file, run `envbuild lock --upgrade-package {candidate.name}`"
                    raise NetworkError(f"wrong hash: {file.filename} has changed since it was locked", hint=hint)
                size, sha256 = (old.size, old.sha256) if sha256 in (None, old.sha256) else (size, sha256)
        if size is None or sha256 is None or (allowed and f"sha256:{sha256}" not in allowed):
            download = self._catalogue.download(candidate)
            size, sha256 = download.size, download.sha256
            if allowed and not any(has_hash(download.path, *value.split(":", 1)) for value in allowed):
                problem = f"wrong hash: {file.filename} has sha256:{sha256}, which is not among those asked for"
                raise NetworkError(problem, hint="check the hashes in the project's file, and the index")
        return Artifact(candidate.name, str(candidate.version), candidate.registry, path, size, sha256)

    def _build_details(self, sdist: DistributionFile, problem: Problem, parents: tuple[str, ...]) -> dict[str, Any]:
        if sdist.name in parents:
            raise EnvbuildError(
                f"{sdist} has no wheel, and building it needs itself", hint="use a version with a wheel"
            )
        metadata = self._catalogue.metadata(sdist)
        if metadata.requires is None and not problem.is_settled(sdist.name):
            progress.warn(f"{sdist} states its dependencies only in code; the build will name any that you must add")
        self._compiled |= metadata.compiled
        building = Wanted(
            self._wanted.release, needs=[need for need in self._build_packages if need.name not in parents]
        )
        for requirement in metadata.build_requires:
            building.add(requirement, f"the build requirements of {sdist}")
        if by_url := [need.name for need in building.needs if need.url and need.name not in problem.direct]:
            raise EnvbuildError(f"building {sdist} needs {by_url[0]} from a URL", hint="use a version with a wheel")
        needs = [need for need in building.needs if need.name != sdist.name]
        inner = Problem(f"what building {sdist} needs", needs, (), self._build_pins(sdist), problem.direct)
        tools = self._pin(inner, (*parents, sdist.name))
        subdirectory = {"subdirectory": sdist.subdirectory} if sdist.subdirectory else {}
        return {"build_requires": sorted(tool.sha256 for tool in tools), **subdirectory}

    def _build_pins(self, sdist: DistributionFile) -> dict[str, str]:
        """What built it last time, or else what builds the others."""
        used = {tool for old in self._kept if old.name == sdist.name for tool in old.details.get("build_requires", ())}
        return {old.name: old.version for old in sorted(self._kept, key=lambda old: old.sha256 in used)}


def _asked(url: str) -> str:
    """Stands for an address in the lock, which may hold no host."""
    return short(digest_bytes(redact(url).encode()))
