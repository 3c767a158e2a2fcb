"""`[python]`: wheels and source distributions for the guest's Python."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems import Inputs, Request
from envbuild_builder.lock.file import Section
from envbuild_builder.spec.loading import Python, Spec
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError
from envbuild_core.text import read_text

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted

_OTHER_TOOLS = {
    "poetry.lock": "poetry export",
    "pdm.lock": "pdm export",
    "Pipfile": "pipenv requirements",
    "Pipfile.lock": "pipenv requirements",
}


def inputs(spec: Spec) -> Inputs | None:
    if not (python := spec.python):
        return None
    # Another tool's lock is slow to parse and is never edited by hand, so its text stands for its meaning.
    foreign = python.source if python.source and _is_lock(python.source) else None
    wanted = _read(spec, replace(python, source=None) if foreign else python)
    value = {
        "python": spec.debian.release.python,
        "needs": sorted({need.identity for need in wanted.needs}),
        "constraints": sorted({need.identity for need in wanted.constraints}),
        "build": sorted({need.identity for need in _build_packages(spec, python)}),
        "lock": [digest_bytes(read_text(foreign).strip().encode()), python.groups, python.extras] if foreign else None,
    }
    return Inputs(value, (*wanted.files, *([foreign] if foreign else [])), lambda: _read(spec, python).urls())


def resolve(request: Request) -> Section:
    from envbuild_builder.ecosystems.python.pinning import pin

    spec = request.spec
    assert spec.python
    return pin(request, _read(spec, spec.python), _build_packages(spec, spec.python))


def _read(spec: Spec, python: Python) -> "Wanted":
    from envbuild_builder.ecosystems.python import other_locks, project, requirements_txt
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted

    wanted = Wanted(spec.debian.release, needs=[Need("pip")])
    for line in python.packages:
        requirements_txt.add_line(line, spec.folder, f"{spec.path}: `python.packages`", wanted)
    if (source := python.source) is None:
        return wanted
    if not source.is_file():
        raise InputError(f"{spec.path}: `python.from` names {source}, which is not a file")
    if source.name in _OTHER_TOOLS:
        hint = f'run `{_OTHER_TOOLS[source.name]} > requirements.txt`, and use from = "requirements.txt"'
        raise InputError(f"{spec.path}: `python.from` cannot read {source.name}", hint=hint)
    if _is_lock(source):
        (other_locks.read_pylock if source.suffix == ".toml" else other_locks.read_uv_lock)(source, python, wanted)
    elif source.name in ("pyproject.toml", "setup.cfg", "setup.py"):
        project.add_project(source.parent, python.extras, wanted, python.groups)
    elif source.suffix in (".toml", ".yml", ".yaml", ".json"):
        hint = "name a requirements file, pyproject.toml, uv.lock or pylock.toml"
        raise InputError(f"{spec.path}: `python.from` cannot read {source.name}", hint=hint)
    else:
        project.check_names("group", python.groups, (), source)
        project.check_names("extra", python.extras, (), source)
        requirements_txt.read_requirements(source, wanted)
    return wanted


def _build_packages(spec: Spec, python: Python) -> "list[Need]":
    from envbuild_builder.ecosystems.python.wanted import Wanted

    wanted = Wanted(spec.debian.release)
    for requirement in python.build_packages:
        wanted.add(requirement, f"{spec.path}: `python.build_packages`")
    return wanted.needs


def _is_lock(path: Path) -> bool:
    return re.fullmatch(r"uv\.lock|pylock(\.[^.]+)?\.toml", path.name) is not None
