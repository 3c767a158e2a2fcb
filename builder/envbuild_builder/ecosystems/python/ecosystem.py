"""Python's implementation of the ecosystem protocol, and the choice of a reader for the file in `python.from`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest
from envbuild_builder.ecosystems.python.entries import PythonSection
from envbuild_builder.ecosystems.python.options import (
    PYTHON_TABLE,
    PythonOptions,
    read_python_table,
    release_for_version,
)
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.releases import Release
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table
from envbuild_core.text import read_text

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted

_EXPORT_COMMANDS = {
    "poetry.lock": "poetry export",
    "pdm.lock": "pdm export",
    "Pipfile": "pipenv requirements",
    "Pipfile.lock": "pipenv requirements",
}
"""For each file that envbuild cannot read, the command that turns it into a requirements file."""


class PythonEcosystem(Ecosystem[PythonOptions | None, PythonSection]):
    """Python packages, solved with uv for the guest's Python and installed inside the build."""

    key = PYTHON_TABLE
    section_type = PythonSection
    purl_type = "pypi"
    unread_locks = ("poetry.lock", "pdm.lock", "Pipfile")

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
        if options is None:
            return None
        if options.source and _is_lock(options.source):
            wanted = _read_wanted(spec, options._replace(source=None))
            files = (*wanted.files, options.source)
        else:
            wanted = _read_wanted(spec, options)
            files = tuple(wanted.files)
        value = {
            "python": spec.release.python,
            "needs": sorted({need.identity for need in wanted.needs}),
            "constraints": sorted({need.identity for need in wanted.constraints}),
            "build": sorted({need.identity for need in _build_packages(spec, options)}),
            "lock": _lock_identity(options),
        }
        return LockInputs(value, files, lambda: _read_wanted(spec, options).urls())

    def resolve(self, request: LockRequest[PythonSection]) -> PythonSection:
        """Pin the packages of the venv, and a build environment for each source distribution among them."""
        from envbuild_builder.ecosystems.python.pinning import pin

        options = self.options(request.spec)
        assert options is not None
        return pin(request, _read_wanted(request.spec, options), _build_packages(request.spec, options))

    def starter_table(self, folder: Path) -> Mapping[str, object]:
        """Propose the file that best describes the project's dependencies, including those of its tests."""
        from envbuild_builder.ecosystems.python.starter import propose_table

        return propose_table(folder)

    def fallback_table(self) -> Mapping[str, object]:
        """Propose an empty venv."""
        return {"packages": []}


def _read_wanted(spec: Spec, options: PythonOptions) -> "Wanted":
    """Collect the requirements of `python.packages` and of the file in `python.from`. Every venv also gets pip."""
    from envbuild_builder.ecosystems.python.readers import project, requirements_txt
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted

    wanted = Wanted(spec.release, needs=[Need("pip")])
    for line in options.packages:
        requirements_txt.add_line(line, spec.folder, f"{spec.path}: `python.packages`", wanted)
    source = options.source
    if source is None:
        return wanted
    if not source.is_file():
        raise InputError(f"{spec.path}: `python.from` names {source}, which is not a file")
    if source.name in _EXPORT_COMMANDS:
        hint = f'run `{_EXPORT_COMMANDS[source.name]} > requirements.txt`, and use from = "requirements.txt"'
        raise InputError(f"{spec.path}: `python.from` cannot read {source.name}", hint=hint)
    if _is_lock(source):
        from envbuild_builder.ecosystems.python.readers.other_locks import read_pylock, read_uv_lock

        read = read_pylock if source.suffix == ".toml" else read_uv_lock
        read(source, options, wanted)
    elif source.name in ("pyproject.toml", "setup.cfg", "setup.py"):
        project.add_project(source.parent, options.extras, wanted, options.groups)
    elif source.suffix in (".toml", ".yml", ".yaml", ".json"):
        hint = "name a requirements file, pyproject.toml, uv.lock or pylock.toml"
        raise InputError(f"{spec.path}: `python.from` cannot read {source.name}", hint=hint)
    else:
        project.check_names("group", options.groups, (), source)
        project.check_names("extra", options.extras, (), source)
        requirements_txt.read_requirements(source, wanted)
    return wanted


def _build_packages(spec: Spec, options: PythonOptions) -> "list[Need]":
    from envbuild_builder.ecosystems.python.wanted import Wanted

    wanted = Wanted(spec.release)
    for requirement in options.build_packages:
        wanted.add(requirement, f"{spec.path}: `python.build_packages`")
    return wanted.needs


def _lock_identity(options: PythonOptions) -> list[object] | None:
    """Return what decides the packages that come from another tool's lock, or None if `from` names no lock."""
    if not options.source or not _is_lock(options.source):
        return None
    return [digest_bytes(read_text(options.source).strip().encode()), options.groups, options.extras]


def _is_lock(path: Path) -> bool:
    return re.fullmatch(r"uv\.lock|pylock(\.[^.]+)?\.toml", path.name) is not None
