"""The `[conda]` table of a spec, and conda-forge's implementation of the ecosystem protocol."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuild_builder.ecosystems.conda.entries import CondaSection
from envbuild_builder.ecosystems.conda.starter import propose
from envbuild_builder.ecosystems.conda.wanted import CondaOptions, match_spec
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest, Proposal
from envbuild_builder.spec.keys import TableKey, TextKey, TextListKey
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import local_path, sorted_set
from envbuild_core import progress
from envbuild_core.guest_layout import CONDA
from envbuild_core.parsing.tables import Table

_PACKAGES = TextListKey("packages", "The packages to install, as conda takes them, such as go=1.25.", match_spec)
_FROM = TextKey("from", "An environment.yml to take packages from.", local_path)
_TABLE = TableKey("conda", f"Packages from conda-forge, in {CONDA}.", (_PACKAGES, _FROM))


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
        return self._inputs(spec, with_pip_section=True)

    def earlier_inputs(self, spec: Spec) -> LockInputs | None:
        """Return the inputs of a lock that leaves out the environment file's pip section."""
        return self._inputs(spec, with_pip_section=False)

    def _inputs(self, spec: Spec, *, with_pip_section: bool) -> LockInputs | None:
        options, needed = self.options(spec), self._needed_by_others(spec)
        if options is None and not needed:
            return None
        options = options or CondaOptions()
        environment = options.environment()
        packages = sorted_set((*needed, *options.packages, *environment.packages))
        value: dict[str, object] = {"glibc": spec.release.glibc, "packages": packages}
        if with_pip_section and environment.pip:
            value["pip"] = True
        return LockInputs(value, (options.source,) if options.source else ())

    def _needed_by_others(self, spec: Spec) -> tuple[str, ...]:
        return sorted_set(package for other in self._others for package in other.conda_packages(spec))

    def resolve(self, request: LockRequest[CondaSection]) -> CondaSection:
        """Pin one build of each package that is asked for, and of everything that those depend on."""
        from envbuild_builder.ecosystems.conda.pinning import pin

        spec, options = request.spec, self.options(request.spec) or CondaOptions()
        environment = options.environment()
        for warning in environment.left_out:
            progress.warn(f"{options.source}: {warning}")
        wanted = dict.fromkeys((*self._needed_by_others(spec), *options.packages), spec.path)
        wanted |= dict.fromkeys(environment.packages, options.source or spec.path)
        if environment.pip:
            wanted.setdefault("python", options.source or spec.path)
        preferences = sorted_set(each for other in self._others for each in other.conda_preferences(spec))
        section = pin(request, wanted, preferences)
        if environment.pip and section.python is None:
            progress.warn(
                f"{options.source}: its pip section is left out, since that needs an ordinary CPython from 3.8"
            )
        return replace(section, with_pip_section=options.source is not None)

    def proposal(self, folder: Path) -> Proposal:
        """Propose the project's environment file, and the toolchain for a go.mod, Cargo.toml or pom.xml."""
        return propose(folder)
