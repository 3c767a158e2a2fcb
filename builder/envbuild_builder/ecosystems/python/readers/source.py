"""Choosing the reader for the file in `python.from`."""

import os
import re
from pathlib import Path

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP, PythonOptions
from envbuild_builder.ecosystems.python.readers import requirements_txt
from envbuild_builder.ecosystems.python.readers.checks import check_names, read_toml
from envbuild_builder.ecosystems.python.readers.project import add_project
from envbuild_builder.ecosystems.python.readers.uv_settings import UvSettings
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_builder.spec.releases import Release
from envbuild_core.digests import digest_bytes
from envbuild_core.errors import InputError
from envbuild_core.text import read_text

LOCKS = {"uv.lock": "uv", "poetry.lock": "Poetry", "pdm.lock": "PDM", "Pipfile.lock": "Pipenv"}
"""The manager that writes each kind of lock, apart from pylock.toml, which any of them can write."""


def is_lock(path: Path) -> bool:
    """Return whether a file's name is that of another tool's lock."""
    return path.name in LOCKS or re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name) is not None


def read_wanted(spec: Path, release: Release, options: PythonOptions, *, earlier_rules: bool = False) -> Wanted:
    """Collect the requirements of `python.packages` and of the file in `python.from`. Every venv also gets pip."""
    wanted = Wanted(release, needs=[Need("pip")], earlier_rules=earlier_rules)
    for line in options.packages:
        requirements_txt.add_line(line, spec.parent, f"{spec}: `python.packages`", wanted)
    if options.source:
        _read_source(spec, options.source, options, wanted)
    for folder, source in wanted.folders.items():
        if not options.project and os.path.relpath(folder, spec.parent) != os.curdir:
            wanted.warnings.append(f"{source}, so only its dependencies are installed; project = true installs it too")
    return wanted


def _read_source(spec: Path, source: Path, options: PythonOptions, wanted: Wanted) -> None:
    if not source.is_file():
        raise InputError(f"{spec}: `python.from` names {source}, which is not a file")
    if is_lock(source):
        _read_lock(source, options, wanted)
    elif source.name in ("pyproject.toml", "setup.cfg", "setup.py"):
        add_project(source.parent, options.extras, wanted, options.groups)
    elif source.name == "Pipfile":
        hint = 'run `pipenv lock` if there is no Pipfile.lock, and use from = "Pipfile.lock"'
        raise InputError(f"{spec}: `python.from` cannot read Pipfile", hint=hint)
    elif source.suffix in (".toml", ".yml", ".yaml", ".json"):
        hint = f"name a requirements file, pyproject.toml, {', '.join(LOCKS)} or pylock.toml"
        raise InputError(f"{spec}: `python.from` cannot read {source.name}", hint=hint)
    else:
        check_names("group", options.groups or (), (), source)
        check_names("extra", options.extras, (), source)
        requirements_txt.read_requirements(source, wanted)


def lock_identity(options: PythonOptions, wanted: Wanted) -> list[object]:
    """Return what decides the packages that come from the lock in `python.from`, without parsing that lock.

    That is its text, the chosen groups and extras, and the parts of the project's own file that its tool reads when it
    installs. The files that this reads, and the indexes that a uv project names, are added to `wanted`.
    """
    path, groups = options.source, options.groups
    assert path is not None
    text = digest_bytes(read_text(path).strip().encode())
    wanted.files.append(path)
    if path.name == "poetry.lock":
        from envbuild_builder.ecosystems.python.readers.poetry.lock import poetry_hashes

        return [text, groups, options.extras, poetry_hashes(read_toml(path.with_name("pyproject.toml"), wanted))[0]]
    if path.name == "pdm.lock":
        from envbuild_builder.ecosystems.python.readers.pdm_lock import pdm_hashes

        return [text, groups, options.extras, pdm_hashes(read_toml(path.with_name("pyproject.toml"), wanted))[0]]
    if path.name == "Pipfile.lock":
        from envbuild_builder.ecosystems.python.readers.pipfile_lock import pipfile_hashes

        return [text, groups, options.extras, pipfile_hashes(read_toml(path.with_name("Pipfile"), wanted), [])[0]]
    if path.name == "uv.lock" and not wanted.earlier_rules:
        settings = UvSettings.of(path.parent, wanted)
        wanted.indexes += settings.indexes().values()
        return [text, settings.default_groups() if groups is None else groups, options.extras]
    return [text, (DEFAULT_GROUP,) if groups is None else groups, options.extras]


def _read_lock(path: Path, options: PythonOptions, wanted: Wanted) -> None:
    from envbuild_builder.ecosystems.python.readers.pdm_lock import read_pdm_lock
    from envbuild_builder.ecosystems.python.readers.pipfile_lock import read_pipfile_lock
    from envbuild_builder.ecosystems.python.readers.poetry.lock import read_poetry_lock
    from envbuild_builder.ecosystems.python.readers.pylock import read_pylock
    from envbuild_builder.ecosystems.python.readers.uv_lock import read_uv_lock

    readers = {"uv": read_uv_lock, "Poetry": read_poetry_lock, "PDM": read_pdm_lock, "Pipenv": read_pipfile_lock}
    read = readers[LOCKS[path.name]] if path.name in LOCKS else read_pylock
    read(path, options, wanted)
