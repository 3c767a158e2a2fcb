"""Python's implementation of the ecosystem protocol."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import LockSection
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest, Proposal, SandboxSetup
from envbuild_builder.ecosystems.python.entries import PythonSection
from envbuild_builder.ecosystems.python.interpreter import Interpreter, check_without_conda, choose_interpreter
from envbuild_builder.ecosystems.python.local.managers import manager_variables
from envbuild_builder.ecosystems.python.options import (
    DEFAULT_GROUP,
    PYTHON_TABLE,
    PythonOptions,
    read_python_table,
    release_for_version,
)
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.releases import Release
from envbuild_core.guest_layout import PROJECT_INSTALLER
from envbuild_core.parsing.tables import Table

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted
    from envbuild_builder.ecosystems.upgrades import Upgrader

_NO_TABLE = PythonOptions((), None, None, (), ())
"""The options of a venv that holds only the pip section of a conda environment file."""


class PythonEcosystem(Ecosystem[PythonOptions | None, PythonSection]):
    """Python packages, solved with uv for the guest's Python and installed inside the build."""

    key = PYTHON_TABLE
    section_type = PythonSection
    purl_type = "pypi"

    def read_options(self, top: Table, placements: Placements) -> PythonOptions | None:
        """Read `[python]`, or return None if the spec has no such table. An empty table still brings a venv."""
        return read_python_table(PYTHON_TABLE.read(top)) if self.name in top else None

    def choose_release(self, top: Table, chosen: Release | None) -> Release | None:
        """Return the release that has `python.version`, if the spec has that key."""
        return release_for_version(PYTHON_TABLE.read(top), chosen)

    def conda_packages(self, spec: Spec) -> tuple[str, ...]:
        """Ask for `python.version` if the Debian release does not have it."""
        version = self._version(spec)
        return (f"python={version}",) if version and not spec.release.has_python(version) else ()

    def conda_preferences(self, spec: Spec) -> tuple[str, ...]:
        """Ask that any Python which conda's packages bring has `python.version`, so that the image needs only one."""
        version = self._version(spec)
        return (f"python={version}",) if version else ()

    def _version(self, spec: Spec) -> str | None:
        return (self.options(spec) or _NO_TABLE).version

    def sandbox_setup(self, options: PythonOptions | None) -> SandboxSetup:
        """Have each sandbox install the project, and point its manager at the venv, if the spec asks for that."""
        if options is None or not options.project:
            return SandboxSetup()
        return SandboxSetup(manager_variables(options), (PROJECT_INSTALLER,))

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return the inputs for a lock that has no conda packages."""
        return self.inputs_given(spec, {})

    def inputs_given(self, spec: Spec, resolved: Mapping[str, LockSection]) -> LockInputs | None:
        """Return the interpreter, and the normalised requirements of the spec, the project and any pip section.

        Another tool's lock is slow to parse and is not edited by hand, so the digest of its text stands in for it.
        """
        options, interpreter = self.options(spec), choose_interpreter(spec, self._version(spec), resolved)
        if options is None and not interpreter.pip_section:
            return None
        return _inputs(spec, options or _NO_TABLE, interpreter, earlier_rules=False)

    def earlier_inputs(self, spec: Spec) -> LockInputs | None:
        """Return the inputs of a venv that is made from Debian's Python, whatever conda's packages bring.

        With no `[conda]` table, they are as envbuild 0.1 read them, without the project's indexes and default groups.
        """
        options = self.options(spec)
        if options is None or options.project or self.conda_packages(spec):
            return None
        if spec.options["conda"] is not None:
            return self.inputs(spec)
        groups = (DEFAULT_GROUP,) if options.groups is None else options.groups
        return _inputs(spec, options._replace(groups=groups), Interpreter(spec.release), earlier_rules=True)

    def resolve(self, request: LockRequest[PythonSection]) -> PythonSection:
        """Pin the packages of the venv, and a build environment for each source distribution among them."""
        from envbuild_builder.ecosystems.python.local.environments import pin_with_project
        from envbuild_builder.ecosystems.python.pinning import pin
        from envbuild_builder.ecosystems.python.wanted import Need

        spec, options = request.spec, self.options(request.spec) or _NO_TABLE
        interpreter = choose_interpreter(spec, options.version, request.resolved)
        if interpreter.conda is None:
            check_without_conda(spec, options.version, request.resolved)
        wanted = _read(spec, options, interpreter, earlier_rules=False)
        wanted.constraints += [Need(name, specifier) for name, specifier in request.bounds.items()]
        build_packages = _build_packages(spec, options, interpreter)
        if options.project:
            return pin_with_project(request, options, wanted, build_packages, interpreter)
        return pin(request, wanted, build_packages, interpreter)

    @contextmanager
    def upgrader(self, request: LockRequest[PythonSection]) -> "Iterator[Upgrader[PythonSection]]":
        """Yield the upgrader of the venv's packages."""
        from envbuild_builder.ecosystems.python.catalogue import Catalogue
        from envbuild_builder.ecosystems.python.upgrades import PythonUpgrader
        from envbuild_builder.fetch.fetcher import Fetcher

        spec, options = request.spec, self.options(request.spec) or _NO_TABLE
        interpreter = choose_interpreter(spec, options.version, request.resolved)
        with Fetcher(request.home) as fetcher:
            yield PythonUpgrader(
                options,
                read=lambda options: _read(spec, options, interpreter, earlier_rules=False),
                catalogue=lambda wanted: Catalogue(fetcher, wanted, {}),
                pin=lambda section, bounds: self.resolve(request._replace(previous=section, bounds=bounds)),
            )

    def starter_table(self, folder: Path) -> Mapping[str, object]:
        """Propose the file that best describes the project's dependencies, including those of its tests."""
        return self.proposal(folder).table

    def proposal(self, folder: Path) -> Proposal:
        """Propose the table, the compilers and the test command, and say what was seen and left out."""
        from envbuild_builder.ecosystems.python.starter.proposal import propose

        return propose(folder)

    def fallback_table(self) -> Mapping[str, object]:
        """Propose an empty venv."""
        return {"packages": []}


def _read(spec: Spec, options: PythonOptions, interpreter: Interpreter, *, earlier_rules: bool) -> "Wanted":
    """Collect the requirements of the table, and those in the pip section of the conda environment file.

    conda hands that section to pip as a requirements file in the environment file's folder, so it is read as one.
    """
    from envbuild_builder.ecosystems.python.readers.requirements_txt import add_lines
    from envbuild_builder.ecosystems.python.readers.source import read_wanted

    wanted = read_wanted(spec.path, interpreter.release, options, earlier_rules=earlier_rules)
    if interpreter.environment_file and interpreter.pip_section:
        path = interpreter.environment_file
        add_lines("\n".join(interpreter.pip_section), path, f"{path}: `pip` entry", wanted)
    return wanted


def _inputs(spec: Spec, options: PythonOptions, interpreter: Interpreter, *, earlier_rules: bool) -> LockInputs:
    """Return the section's inputs. Locks store their digest, so a new key must be absent unless it is used."""
    from envbuild_builder.ecosystems.python.readers.source import is_lock, lock_identity

    def read(options: PythonOptions) -> "Wanted":
        return _read(spec, options, interpreter, earlier_rules=earlier_rules)

    from_lock = options.source is not None and is_lock(options.source)
    wanted = read(options._replace(source=None) if from_lock else options)
    value: dict[str, object] = {
        "python": interpreter.release.python,
        "needs": sorted({need.identity for need in wanted.needs}),
        "constraints": sorted({need.identity for need in wanted.constraints}),
        "build": sorted({need.identity for need in _build_packages(spec, options, interpreter)}),
        "lock": lock_identity(options, wanted) if from_lock else None,
    }
    if interpreter.conda:
        shared = [item.sha256 for item in interpreter.conda.artifacts] if interpreter.shares_packages else None
        value["conda"] = [interpreter.release.python_full, shared]
    if options.project:
        from envbuild_builder.ecosystems.python.local.identity import project_identity

        value["project"] = project_identity(spec, options, wanted)
    # The value must be the same in an export of the sources, so it leaves out what comes from any other file.
    indexes = [index for index in wanted.indexes if index.file in wanted.files]
    if not all(index.is_public for index in indexes):
        value["indexes"] = sorted({index.identity for index in indexes})
    return LockInputs(value, tuple(wanted.files), lambda: read(options).urls())


def _build_packages(spec: Spec, options: PythonOptions, interpreter: Interpreter) -> "list[Need]":
    from envbuild_builder.ecosystems.python.wanted import Wanted

    wanted = Wanted(interpreter.release)
    for requirement in options.build_packages:
        wanted.add(requirement, f"{spec.path}: `python.build_packages`")
    return wanted.needs
