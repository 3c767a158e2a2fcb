"""Reading how a local package is built: its build backend (PEP 517), and everything that the backend needs.

A backend may ask for more requirements when it runs. It cannot run while locking, so the requests of the common
backends are worked out here from the same settings that they read.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.readers.checks import tool_table
from envbuild_builder.ecosystems.python.readers.declared import Declared
from envbuild_builder.ecosystems.python.readers.poetry.tables import is_poetry_project
from envbuild_core.parsing.tables import Table

C_TOOLS = ("g++", "gcc", "libc6-dev", "make")
"""The Debian packages that compile C and C++, apart from the headers of Python."""

_SETUPTOOLS = "setuptools.build_meta:__legacy__"
_POETRY = "poetry.core.masonry.api"
_EDITABLES = "editables~=0.3"
_NAME = re.compile(r"\s*([\w.-]*)")
_COMPILING = ("cython", "cffi", "pybind11", "nanobind", "scikit-build", "meson-python")
"""The starts of the names of the build requirements that need a C or C++ compiler."""
_READING_GIT = re.compile(r"scm|vcs|git|version|dunamai|^pbr$")
"""Matches the names of the build requirements that take a version from git, such as setuptools-scm and versioneer."""


@dataclass(frozen=True)
class BuildSystem:
    """How one package is built."""

    backend: str
    """The backend's module, and perhaps a colon and an object in it."""
    backend_path: tuple[str, ...]
    """The package's own folders from which the backend is imported."""
    requires: tuple[str, ...]
    """The requirements of its build environment."""
    runtime_requires: tuple[str, ...]
    """What the editable install itself imports, and so needs in the project's environment."""
    needs_compiler: bool
    needs_git: bool


def read_build_system(top: Table, declared: Declared, setup_py: str) -> BuildSystem:
    """Return the build system of a package, given its pyproject.toml, what it declares and the text of its setup.py."""
    table = top.table("build-system", None)
    backend, requires = table.string("build-backend"), list(declared.build_requires)
    if backend == "poetry.masonry.api" or (not table.values and is_poetry_project(top)):
        # The first is an old name of Poetry's backend, for which projects require the whole of Poetry.
        others = [text for text in table.strings("requires") if _name(text) != "poetry"]
        backend, requires = _POETRY, ["poetry-core", *others]
    elif backend is None:
        backend, requires = _SETUPTOOLS, [*requires, "setuptools>=40.8"]

    runtime_requires = (_EDITABLES,) if _redirects_imports(top, backend) else ()
    requires += runtime_requires
    if backend.startswith("setuptools."):
        requires.append("wheel")  # setuptools asks for it before version 70.1.
        if "use_scm_version" in setup_py:
            requires.append("setuptools-scm")
    elif backend.startswith("hatchling."):
        requires += [_EDITABLES, *_hatch_requires(top)]

    return BuildSystem(
        backend=backend,
        backend_path=table.strings("backend-path"),
        requires=tuple(dict.fromkeys(requires)),
        runtime_requires=runtime_requires,
        needs_compiler=needs_compiler(top, setup_py),
        needs_git=_needs_git(top, requires, setup_py),
    )


def _name(requirement: str) -> str:
    match = _NAME.match(requirement)
    assert match
    return canonicalize_name(match[1])


def _hatch_builds(top: Table) -> tuple[Table, Table]:
    """Return Hatch's settings for every build, and those for wheels."""
    build = tool_table(top, "hatch").table("build", None)
    return build, build.table("targets", None).table("wheel", None)


def _redirects_imports(top: Table, backend: str) -> bool:
    """Return whether the backend is set to redirect imports through `editables`, instead of extending `sys.path`."""
    if backend.startswith("hatchling."):
        return any(table.boolean("dev-mode-exact") for table in _hatch_builds(top))
    setting = tool_table(top, "pdm").table("build", None).string("editable-backend")
    return backend.startswith("pdm.") and setting == "editables"


def _hatch_requires(top: Table) -> Iterator[str]:
    """Yield what the project's wheel target and its build hooks add to Hatchling's requirements."""
    project = top.table("project", None)
    for build in _hatch_builds(top):
        hooks = build.table("hooks", None)
        for table in (build, *(hooks.table(name, None) for name in hooks.values)):
            if table.boolean("enable-by-default") is False:
                continue
            yield from table.strings("dependencies")
            if table.boolean("require-runtime-dependencies"):
                yield from project.strings("dependencies")
            for extra in table.strings("require-runtime-features"):
                yield from project.table("optional-dependencies", None).strings(extra)


def needs_compiler(top: Table, setup_py: str) -> bool:
    """Return whether a package has parts in C, C++ or Cython, given its pyproject.toml and the text of its setup.py."""
    names = map(_name, top.table("build-system", None).strings("requires"))
    if "ext-modules" in tool_table(top, "setuptools") or _has_build_script(tool_table(top, "poetry")):
        return True
    is_in_setup_py = re.search(r"\b(ext_modules|cffi_modules)\b", setup_py) is not None
    return is_in_setup_py or any(name.startswith(_COMPILING) for name in names)


def _has_build_script(poetry: Table) -> bool:
    build = poetry.values.get("build")
    return isinstance(build, str) or (isinstance(build, dict) and "script" in build)


def _needs_git(top: Table, requires: Iterable[str], setup_py: str) -> bool:
    if tool_table(top, "pdm").table("version", None).string("source") == "scm" or "versioneer" in setup_py:
        return True
    return any(_READING_GIT.search(_name(text)) for text in requires)
