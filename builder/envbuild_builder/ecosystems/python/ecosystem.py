"""Python's implementation of the ecosystem protocol."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest, Proposal
from envbuild_builder.ecosystems.python.entries import PythonSection
from envbuild_builder.ecosystems.python.options import (
    DEFAULT_GROUP,
    PYTHON_TABLE,
    PythonOptions,
    read_python_table,
    release_for_version,
)
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.releases import Release
from envbuild_core.parsing.tables import Table

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted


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

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return Python's version and the normalised requirements of the spec and the project.

        Another tool's lock is slow to parse and is not edited by hand, so the digest of its text stands in for it.
        """
        options = self.options(spec)
        return None if options is None else _inputs(spec, options, earlier_rules=False)

    def earlier_inputs(self, spec: Spec) -> LockInputs | None:
        """Return the inputs as envbuild 0.1 read them, without the project's indexes and default groups."""
        options = self.options(spec)
        if options is None:
            return None
        groups = (DEFAULT_GROUP,) if options.groups is None else options.groups
        return _inputs(spec, options._replace(groups=groups), earlier_rules=True)

    def resolve(self, request: LockRequest[PythonSection]) -> PythonSection:
        """Pin the packages of the venv, and a build environment for each source distribution among them."""
        from envbuild_builder.ecosystems.python.pinning import pin
        from envbuild_builder.ecosystems.python.readers.source import read_wanted

        spec, options = request.spec, self.options(request.spec)
        assert options is not None
        return pin(request, read_wanted(spec.path, spec.release, options), _build_packages(spec, options))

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


def _inputs(spec: Spec, options: PythonOptions, *, earlier_rules: bool) -> LockInputs:
    """Return the section's inputs. Locks store their digest, so a new key must be absent unless it is used."""
    from envbuild_builder.ecosystems.python.readers.source import is_lock, lock_identity, read_wanted

    def read(options: PythonOptions) -> "Wanted":
        return read_wanted(spec.path, spec.release, options, earlier_rules=earlier_rules)

    from_lock = options.source is not None and is_lock(options.source)
    wanted = read(options._replace(source=None) if from_lock else options)
    value = {
        "python": spec.release.python,
        "needs": sorted({need.identity for need in wanted.needs}),
        "constraints": sorted({need.identity for need in wanted.constraints}),
        "build": sorted({need.identity for need in _build_packages(spec, options)}),
        "lock": lock_identity(options, wanted) if from_lock else None,
    }
    # The value must be the same in an export of the sources, so it leaves out what comes from any other file.
    indexes = [index for index in wanted.indexes if index.file in wanted.files]
    if not all(index.is_public for index in indexes):
        value["indexes"] = sorted({index.identity for index in indexes})
    return LockInputs(value, tuple(wanted.files), lambda: read(options).urls())


def _build_packages(spec: Spec, options: PythonOptions) -> "list[Need]":
    from envbuild_builder.ecosystems.python.wanted import Wanted

    wanted = Wanted(spec.release)
    for requirement in options.build_packages:
        wanted.add(requirement, f"{spec.path}: `python.build_packages`")
    return wanted.needs
