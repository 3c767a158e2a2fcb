"""The `[conda]` table of a spec, and conda-forge's implementation of the ecosystem protocol."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from envbuild_builder.ecosystems.conda.entries import CondaSection
from envbuild_builder.ecosystems.conda.starter import propose
from envbuild_builder.ecosystems.conda.wanted import EnvironmentFile, match_spec, read_environment
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest, Proposal
from envbuild_builder.spec.keys import TableKey, TextKey, TextListKey
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import local_path, sorted_set
from envbuild_core import progress
from envbuild_core.guest_layout import CONDA, VENV
from envbuild_core.parsing.tables import Table

_PACKAGES = TextListKey("packages", "The packages to install, as conda takes them, such as go=1.25.", match_spec)
_FROM = TextKey("from", "An environment.yml to take packages from.", local_path)
_TABLE = TableKey("conda", f"Packages from conda-forge, in {CONDA}.", (_PACKAGES, _FROM))


class CondaOptions(NamedTuple):
    """The `[conda]` table."""

    packages: tuple[str, ...] = ()
    source: Path | None = None
    """The file that `from` names."""

    def environment(self) -> EnvironmentFile:
        """Read the file that `from` names, if there is one."""
        return read_environment(self.source) if self.source else EnvironmentFile()


class CondaEcosystem(Ecosystem[CondaOptions | None, CondaSection]):
    """Packages from conda-forge, chosen by py-rattler and installed inside the build."""

    key = _TABLE
    section_type = CondaSection
    purl_type = "conda"

    def __init__(self, others: Iterable[Ecosystem[Any, Any]] = ()) -> None:
        """`others` are the ecosystems that may need packages from conda-forge."""
        self._others = tuple(others)

    def read_options(self, top: Table, placements: Placements) -> CondaOptions | None:
        """Read `[conda]`, or return None if the spec has no such table."""
        if self.name not in top:
            return None
        table = _TABLE.read(top)
        source = _FROM.read(table)
        return CondaOptions(sorted_set(_PACKAGES.read(table)), None if source is None else top.file.parent / source)

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return the packages that are asked for, and the version of the C library that they must run with."""
        options, needed = self.options(spec), self._needed_by_others(spec)
        if options is None and not needed:
            return None
        options = options or CondaOptions()
        packages = sorted_set((*needed, *options.packages, *options.environment().packages))
        files = (options.source,) if options.source else ()
        return LockInputs({"glibc": spec.release.glibc, "packages": packages}, files)

    def _needed_by_others(self, spec: Spec) -> tuple[str, ...]:
        return sorted_set(package for other in self._others for package in other.conda_packages(spec))

    def resolve(self, request: LockRequest[CondaSection]) -> CondaSection:
        """Pin one build of each package that is asked for, and of everything that those depend on."""
        from envbuild_builder.ecosystems.conda.pinning import pin

        options = self.options(request.spec) or CondaOptions()
        environment = options.environment()
        for warning in environment.left_out:
            progress.warn(f"{options.source}: {warning}")
        wanted = dict.fromkeys((*self._needed_by_others(request.spec), *options.packages), request.spec.path)
        wanted |= dict.fromkeys(environment.packages, options.source or request.spec.path)
        section = pin(request, wanted)
        has_venv = any(other.name == "python" and other.inputs(request.spec) for other in self._others)
        if has_venv and any(artifact.name == "python" for artifact in section.artifacts):
            progress.warn(
                f"`python` in the sandbox is that of {VENV}, which does not see conda's Python packages; "
                f"run {CONDA}/bin/python for those, or remove [python] from {request.spec.path}"
            )
        return section

    def proposal(self, folder: Path) -> Proposal:
        """Propose the project's environment file, and the toolchain for a go.mod, Cargo.toml or pom.xml."""
        return propose(folder)
