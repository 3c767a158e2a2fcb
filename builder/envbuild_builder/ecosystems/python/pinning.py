"""Turning requirements into the lock's section: the venv's packages, and a build environment for each sdist."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.conda.distributions import CondaDistribution, python_distributions
from envbuild_builder.ecosystems.protocol import LockRequest
from envbuild_builder.ecosystems.python.catalogue import Catalogue, DistributionFile
from envbuild_builder.ecosystems.python.entries import PythonArtifact, PythonSection
from envbuild_builder.ecosystems.python.interpreter import Interpreter
from envbuild_builder.ecosystems.python.solver import Problem, solve
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.fetch.downloads import has_hash
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.variables import expand_variables
from envbuild_core import progress
from envbuild_core.digests import digest_bytes, short
from envbuild_core.errors import EnvbuildError, NetworkError
from envbuild_core.net.endpoints import redact

_COMPILERS = ("g++", "gcc", "libc6-dev", "make", "pkgconf")
_DEBIANS_HEADERS = "python3-dev"


def pin(
    request: LockRequest[PythonSection], wanted: Wanted, build_packages: Sequence[Need], interpreter: Interpreter
) -> PythonSection:
    """Return the section for `wanted`. `build_packages` are added to the build requirements of every sdist."""
    for warning in dict.fromkeys(wanted.warnings):
        progress.warn(warning)
    from_conda = {}
    if interpreter.conda and interpreter.shares_packages and any(need.name != "pip" for need in wanted.needs):
        from_conda = python_distributions(interpreter.conda, request.home)
        from_conda.pop("pip", None)  # The venv has its own, so that the command `pip` installs into the venv.
    with Fetcher(request.home) as fetcher:
        section = _PythonPinner(request, wanted, build_packages, fetcher, from_conda).section()
    if interpreter.conda is None:
        return section
    return replace(
        section,
        conda_python=interpreter.release.python_full,
        shares_packages=interpreter.shares_packages,
        debian_build_packages=tuple(name for name in section.debian_build_packages if name != _DEBIANS_HEADERS),
    )


class _PythonPinner:
    """The state of one run of `pin`."""

    def __init__(
        self,
        request: LockRequest[PythonSection],
        wanted: Wanted,
        build_packages: Sequence[Need],
        fetcher: Fetcher,
        from_conda: Mapping[str, CondaDistribution],
    ) -> None:
        self._home, self._wanted, self._build_packages, self._fetcher = request.home, wanted, build_packages, fetcher
        self._catalogue = Catalogue(fetcher, wanted, from_conda)
        upgrade = set(map(canonicalize_name, request.upgrade))
        previous = request.previous.artifacts if request.previous else ()
        self._kept = [item for item in previous if item.name not in upgrade]
        self._artifacts: dict[tuple[str, str], PythonArtifact] = {}
        self._needs_compilers = False
        self._urls = {name: expand_variables(name, url, request.home) for name, url in wanted.urls().items()}

    def section(self) -> PythonSection:
        """Solve the venv's packages, and collect them and everything that builds them."""
        wanted = self._wanted
        preferred = {item.name: item.version for item in self._kept if item.install}
        installed = self._catalogue.installed_by_conda()
        from_conda = {name: str(installed[name].version) for name in sorted(installed)}
        direct = {name: self._direct(name, url) for name, url in self._urls.items()}
        purpose = f"the Python packages for Python {wanted.release.python} on Linux"
        preferred |= from_conda
        problem = Problem(purpose, wanted.needs, wanted.constraints, preferred, direct, installed, wanted.provided)
        for artifact in self._pin(problem, ()):
            inferred = artifact.kind == "sdist" and not problem.is_settled(artifact.name)
            self._artifacts[artifact.name, artifact.sha256] = replace(artifact, install=True, check_requires=inferred)
            if replaced := from_conda.pop(artifact.name, None):
                progress.warn(
                    f"the Python requirements rule out conda's {artifact.name} {replaced}, so {artifact.version} takes "
                    "its place; ask for a version that fits them under [conda] to avoid that"
                )
        return PythonSection(
            artifacts=tuple(sorted(self._artifacts.values(), key=lambda item: item.path)),
            version=wanted.release.python,
            debian_build_packages=(*_COMPILERS, _DEBIANS_HEADERS) if self._needs_compilers else (),
            from_conda=from_conda,
        )

    def _direct(self, name: str, url: str) -> DistributionFile:
        """Get a package from its URL. A git branch stays at its locked commit while the address is unchanged."""
        asked = [need for need in (*self._wanted.needs, *self._wanted.constraints) if need.name == name]
        need = replace(next(need for need in asked if need.url), specifier=max(need.specifier for need in asked))
        locked = [item for item in self._kept if item.name == name and item.asked == _address_digest(url)]
        return self._catalogue.direct(need, url, locked[0].commit if locked else None)

    def _pin(self, problem: Problem, parents: tuple[str, ...]) -> list[PythonArtifact]:
        """Solve `problem` and record its files. `parents` are the sdists whose build it is a part of, if any."""
        solution = solve(problem, self._catalogue, self._wanted.release, self._home)
        chosen = [candidate for candidate in solution if not candidate.is_from_conda]
        files = self._fetcher.each(lambda candidate: self._file(candidate, problem.hashes(candidate.name)), chosen)
        for candidate, file in zip(chosen, files, strict=True):
            if (file.name, file.sha256) in self._artifacts:
                continue
            artifact = file
            if candidate.commit:
                artifact = replace(artifact, commit=candidate.commit, asked=_address_digest(self._urls[candidate.name]))
            if not candidate.is_wheel:
                build_requires = self._pin_build_requirements(candidate, problem, parents)
                artifact = replace(artifact, build_requires=build_requires, subdirectory=candidate.subdirectory)
            self._artifacts[file.name, file.sha256] = artifact
        return [self._artifacts[file.name, file.sha256] for file in files]

    def _file(self, candidate: DistributionFile, allowed: Sequence[str]) -> PythonArtifact:
        """Pin one file, which must have one of the `allowed` hashes if there are any.

        The file is downloaded only if neither the index nor the old lock gives its size and hash.
        """
        file, path = candidate.file, f"{candidate.name}/{candidate.file.filename}"
        size, sha256 = file.size, file.hashes.get("sha256")
        for old in self._kept:
            if old.path == path and old.registry == candidate.registry == "python":
                if sha256 not in (None, old.sha256) and not allowed:
                    hint = f"if you trust the new file, run `envbuild lock --upgrade-package {candidate.name}`"
                    raise NetworkError(f"wrong hash: {file.filename} has changed since it was locked", hint=hint)
                if sha256 in (None, old.sha256):
                    size, sha256 = old.size, old.sha256
        if size is None or sha256 is None or (allowed and f"sha256:{sha256}" not in allowed):
            download = self._catalogue.download(candidate)
            size, sha256 = download.size, download.sha256
            if allowed and not any(has_hash(download.path, *value.split(":", 1)) for value in allowed):
                problem = f"wrong hash: {file.filename} has sha256:{sha256}, which is not among those asked for"
                raise NetworkError(problem, hint="check the hashes in the project's file, and the index")
        return PythonArtifact(
            name=candidate.name,
            version=str(candidate.version),
            registry=candidate.registry,
            path=path,
            size=size,
            sha256=sha256,
            kind="wheel" if candidate.is_wheel else "sdist",
            install=False,
        )

    def _pin_build_requirements(
        self, sdist: DistributionFile, problem: Problem, parents: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Pin the build environment of a source distribution, and return the SHA-256 of each file in it."""
        if sdist.name in parents:
            raise EnvbuildError(
                f"{sdist} has no wheel, and building it needs itself", hint="use a version with a wheel"
            )
        metadata = self._catalogue.metadata(sdist)
        if metadata.requires is None and not problem.is_settled(sdist.name):
            progress.warn(f"{sdist} states its dependencies only in code; the build will name any that you must add")
        self._needs_compilers |= metadata.compiled
        building = Wanted(
            self._wanted.release, needs=[need for need in self._build_packages if need.name not in parents]
        )
        for requirement in metadata.build_requires:
            building.add(requirement, f"the build requirements of {sdist}")
        if by_url := [need.name for need in building.needs if need.url and need.name not in problem.direct]:
            raise EnvbuildError(f"building {sdist} needs {by_url[0]} from a URL", hint="use a version with a wheel")
        needs = [need for need in building.needs if need.name != sdist.name]
        inner = Problem(f"what building {sdist} needs", needs, (), self._preferred_for_building(sdist), problem.direct)
        tools = self._pin(inner, (*parents, sdist.name))
        return tuple(sorted(tool.sha256 for tool in tools))

    def _preferred_for_building(self, sdist: DistributionFile) -> dict[str, str]:
        """Return the versions to prefer for building `sdist`: those that built it before, or else any locked one."""
        used = {tool for old in self._kept if old.name == sdist.name for tool in old.build_requires or ()}
        return {old.name: old.version for old in sorted(self._kept, key=lambda old: old.sha256 in used)}


def _address_digest(url: str) -> str:
    """Return a short digest that stands for an address in the lock, which must hold no host."""
    return short(digest_bytes(redact(url).encode()))
