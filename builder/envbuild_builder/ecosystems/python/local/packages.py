"""Listing the local packages that `project = true` installs: the project, its members and its path dependencies."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.local.backends import BuildSystem, read_build_system
from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_builder.ecosystems.python.readers.checks import read_toml, tool_table
from envbuild_builder.ecosystems.python.readers.declared import read_declared
from envbuild_builder.ecosystems.python.readers.poetry.tables import is_poetry_project
from envbuild_builder.ecosystems.python.readers.source import is_lock
from envbuild_builder.ecosystems.python.readers.uv_settings import sources_for_guest
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table
from envbuild_core.text import read_text

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
"""The files that say how a package is built. They are the only ones read, so other edits never change the lock."""

_OTHER_FOLDER = re.compile(
    r"""(editable|directory) = ["'](?!\.["'])|type = ["']directory|^path = |"(path|file)": |PROJECT_ROOT|^directory\b"""
    r"|packages\.directory",
    re.MULTILINE,
)
"""Matches something in every lock, of any tool, that takes a package from another folder than the project's own."""


@dataclass(frozen=True)
class LocalPackage:
    """A package whose source is in the workspace."""

    name: str
    """Its normalised name, which is empty if only its own code knows it."""
    folder: str
    """Its folder, relative to the spec's."""
    file: Path
    """The file that describes it, for messages."""
    system: BuildSystem
    build_needs: tuple[Need, ...]
    """The requirements of `system` that apply to the guest."""
    requires: tuple[str, ...]
    """Its own dependencies, as far as they can be read."""

    @property
    def identity(self) -> list[object]:
        """JSON that is equal for two packages that need the same of an image."""
        system, needs = self.system, sorted({need.identity for need in self.build_needs})
        tools = [system.runtime_requires, system.needs_compiler, system.needs_git]
        return [self.name, self.folder, system.backend, system.backend_path, needs, tools]


def may_name_folders(lock: Path) -> bool:
    """Return whether another tool's lock may name local packages besides the project. It is quicker than parsing it."""
    return _OTHER_FOLDER.search(read_text(lock)) is not None


def project_folder(spec: Path, options: PythonOptions) -> Path:
    """Return the folder of the project itself: that of its own file in `from`, and otherwise that of the spec.

    A requirements file counts as the project's own if it lies beside the files that describe a package.
    """
    source = options.source
    if source and (is_lock(source) or any(source.with_name(name).is_file() for name in PROJECT_FILES[:2])):
        return source.parent
    return source.parent if source and source.name in PROJECT_FILES else spec.parent


def local_packages(spec: Path, options: PythonOptions, wanted: Wanted) -> list[LocalPackage]:
    """Return the packages to install, with the project itself last. `wanted` has been read from the spec's options.

    The files that describe the packages are added to `wanted`.
    """
    root = project_folder(spec, options)
    folders = {os.path.relpath(folder, spec.parent): source for folder, source in wanted.folders.items()}
    own = os.path.relpath(root, spec.parent)
    folders.pop(own, None)
    if len(folders) > limits.MAX_LOCAL_PACKAGES:
        problem = f"{spec}: the project is over the limit of {limits.MAX_LOCAL_PACKAGES:,} local packages"
        raise InputError(problem, hint="remove `project` from [python], and install some with `prepare` commands")
    found = []
    for folder, source in sorted(folders.items()):
        place = Path(os.path.normpath(spec.parent / folder))
        if not any((place / name).is_file() for name in PROJECT_FILES):
            problem = f"{source}, which has no pyproject.toml or setup.py"
            raise InputError(problem, hint="check that folder out, or remove `project` from [python]")
        found.append(_read_package(place, folder, wanted))
    if why_not_a_package(root, options, wanted) is None:
        found.append(_read_package(root, own, wanted))
    return found


def why_not_a_package(folder: Path, options: PythonOptions, wanted: Wanted) -> str | None:
    """Return why the project in `folder` is not itself to be installed, or None if it is."""
    top = read_toml(folder / "pyproject.toml", wanted)
    for tool, key in (("poetry", "package-mode"), ("uv", "package"), ("pdm", "distribution")):
        if tool_table(top, tool).boolean(key) is False:
            return f"`tool.{tool}.{key}` is false"
    if options.source and options.source.name == "uv.lock" and "build-system" not in top:
        return None if tool_table(top, "uv").boolean("package") else "uv installs only a project with [build-system]"
    if "name" in top.table("project", None) or "name" in tool_table(top, "poetry") or "build-system" in top:
        return None
    return None if (folder / "setup.py").is_file() else "it has neither a setup.py nor [project] in a pyproject.toml"


def why_not_ready(folder: Path) -> str | None:
    """Return why a project that could be installed is probably an application that never is, or None.

    Such a project has no build system, or names Poetry's without the files that it needs.
    """
    top = read_toml(folder / "pyproject.toml")
    poetry, project = tool_table(top, "poetry"), top.table("project", None)
    backend = top.table("build-system", None).string("build-backend")
    if backend.startswith("poetry.") if backend else is_poetry_project(top):
        module = re.sub(r"[-_.]+", "_", project.string("name") or poetry.string("name") or "").lower()
        places = [folder / f"{top_folder}{module}{end}" for top_folder in ("", "src/") for end in ("", ".py")]
        if "packages" not in poetry and not any(place.exists() for place in places):
            return f"it has no module called {module}"
        readme = project.values.get("readme") or poetry.values.get("readme")
        return f"its {readme} is missing" if isinstance(readme, str) and not (folder / readme).is_file() else None
    is_declared = tool_table(top, "uv").boolean("package") or tool_table(top, "pdm").boolean("distribution")
    if "build-system" in top or is_declared or (folder / "setup.py").is_file():
        return None
    return "it has no [build-system]"


def _read_package(place: Path, folder: str, wanted: Wanted) -> LocalPackage:
    files = [place / name for name in PROJECT_FILES if (place / name).is_file()]
    wanted.files += files
    texts = {file.name: read_text(file) for file in files}
    top = read_toml(place / "pyproject.toml")
    top.table("build-system", None).strings("requires")  # Its error names the key, unlike that of `read_declared`.
    declared = read_declared(texts.get, str(place.absolute()))
    system = read_build_system(top, declared, texts.get("setup.py", ""))
    building = Wanted(wanted.release)
    for requirement in system.requires:
        building.add(requirement, f"{files[0]}: the build requirements")
    _check_from_index(building, top)
    name = canonicalize_name(declared.name or "")
    return LocalPackage(name, folder, files[0], system, tuple(building.needs), declared.requires or ())


def _check_from_index(building: Wanted, top: Table) -> None:
    """Refuse a build requirement that the project takes from elsewhere, so that no namesake takes its place."""
    table = tool_table(top, "uv").table("sources", None)
    sources = {str(canonicalize_name(name)): source for name, source in table.values.items()}
    for need in building.needs:
        entries = sources_for_guest(sources[need.name], str(top.file), building) if need.name in sources else ()
        if need.url or not all("index" in entry for entry in entries):
            problem = f"{top.file}: the build requirement {need.name} does not come from an index"
            raise InputError(problem, hint="require a released version of it, or remove `project` from [python]")
