"""Reading the dependencies, extras and dependency groups of the user's own Python project.

The project itself is never in the image. A sandbox imports or installs it from the workspace.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP
from envbuild_builder.ecosystems.python.readers.checks import (
    check_names,
    check_python,
    read_toml,
    tool_table,
    warn_of_settings,
)
from envbuild_builder.ecosystems.python.readers.declared import read_declared
from envbuild_builder.ecosystems.python.readers.groups import DependencyGroups
from envbuild_builder.ecosystems.python.readers.pdm_settings import apply_pdm_settings, is_pdm_project, pdm_groups
from envbuild_builder.ecosystems.python.readers.poetry.tables import POETRY_TABLES, PoetryProject, is_poetry_project
from envbuild_builder.ecosystems.python.readers.uv_settings import UvSettings, sources_for_guest
from envbuild_builder.ecosystems.python.wanted import Wanted, need_of, parse_requirement
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table
from envbuild_core.text import read_text


def add_project(folder: Path, extras: Iterable[str], wanted: Wanted, groups: Iterable[str] | None = ()) -> None:
    """Add the dependencies of the project in `folder` to `wanted`, with those of the named extras and groups.

    With `groups=None`, the groups are those that the project's own tool installs by default. Raises `InputError` if the
    dependencies cannot be read without running the project's code, if an extra or group does not exist, or if the
    project does not support the image's Python.
    """
    pending, seen = [(folder, tuple(extras), groups)], set()
    while pending:
        place, its_extras, its_groups = pending.pop()
        if (place.resolve(), its_extras) in seen:
            continue
        seen.add((place.resolve(), its_extras))
        top = read_toml(place / "pyproject.toml", wanted)
        if not wanted.earlier_rules and is_poetry_project(top):
            local = PoetryProject(top, wanted).add(its_groups, its_extras, is_root=place == folder)
            pending += [(other, other_extras, ()) for other, other_extras in local]
        else:
            _add_standard_project(top, its_extras, its_groups, wanted)


def _add_standard_project(top: Table, extras: Iterable[str], groups: Iterable[str] | None, wanted: Wanted) -> None:
    """Add a project that lists its dependencies under [project], or in setuptools' files."""
    path, folder = top.file, top.file.parent

    def read(name: str) -> str | None:
        if not (folder / name).is_file():
            return None
        text = read_text(folder / name)
        wanted.files.append(folder / name)
        return text

    project = top.table("project", None)
    uv = tool_table(top, "uv")
    project.strings("dependencies")  # called only for its error, which names the key if it is not a list of strings
    check_python(project.string("requires-python"), path, wanted)
    declared = read_declared(read, str(folder.absolute()))
    where = str(path if top.values else folder)
    if declared.requires is None:
        hint = 'list them under [project] dependencies, or export them and use from = "requirements.txt"'
        raise InputError(f"{where}: the project's dependencies cannot be read without running its build", hint=hint)
    requires = [parse_requirement(text, where) for text in declared.requires]
    offered = {str(canonicalize_name(extra)) for extra in project.table("optional-dependencies", None).values}
    chosen = {str(canonicalize_name(extra)) for extra in extras}
    # The names can be checked only if [project] states the extras, or states that there are none.
    if offered or ("optional-dependencies" not in project.values.get("dynamic", ()) and project.values):
        check_names("extra", chosen, offered, path)

    def of_extra(extra: str) -> list[Requirement]:
        return [item for item in requires if wanted.applies(item.marker, where, extra=extra)]

    taken = tuple(default_groups(top, wanted) if groups is None else groups)
    if top.values and not wanted.earlier_rules:
        UvSettings.of(folder, wanted).apply(taken, chosen, wanted)
        apply_pdm_settings(top, wanted)
        warn_of_settings(tool_table(top, "poetry"), POETRY_TABLES, wanted)
    pending = [item for item in _group_requirements(top, taken, where, wanted) if wanted.applies(item.marker, where)]
    pending += [item for extra in ("", *chosen) for item in of_extra(extra)]
    sources = {str(canonicalize_name(name)): source for name, source in uv.table("sources", None).values.items()}
    while pending:
        need = need_of(pending.pop())
        if need.name == canonicalize_name(declared.name or ""):
            # A project that requires itself, as in `project[test]`, is asking for more of its own extras.
            pending += [item for extra in set(need.extras) - chosen for item in of_extra(extra)]
            chosen.update(need.extras)
        elif need.name in sources and not _is_from_index(sources[need.name], where, wanted):
            problem = f"{path} takes {need.name} from [tool.uv.sources], which is uv's own configuration"
            raise InputError(problem, hint='run `uv lock`, and use from = "uv.lock"')
        elif need.url and "${PROJECT_ROOT}" in need.url and not wanted.earlier_rules:
            problem = f"{path} takes {need.name} from a path in PDM's own notation"
            raise InputError(problem, hint='run `pdm lock`, and use from = "pdm.lock"')
        else:
            wanted.needs.append(need)


def _is_from_index(source: object, where: str, wanted: Wanted) -> bool:
    """Return whether the package's entry under [tool.uv.sources] leaves it to an index, as far as the guest goes."""
    if wanted.earlier_rules:
        return "'index'" in str(source)
    return all("index" in entry for entry in sources_for_guest(source, where, wanted))


def default_groups(top: Table, wanted: Wanted) -> tuple[str, ...]:
    """Return the groups that the project's own tool installs when it is given none, from its pyproject.toml."""
    if is_poetry_project(top):
        return PoetryProject(top, wanted).default_groups()
    if is_pdm_project(top):
        return tuple(pdm_groups(top))
    return UvSettings(top, tool_table(top, "uv")).default_groups()


def _group_requirements(top: Table, names: Iterable[str], where: str, wanted: Wanted) -> Iterator[Requirement]:
    """Yield the requirements of the named groups. As in uv, `tool.uv.dev-dependencies` is part of the default group."""
    table = top.table("dependency-groups", None).values if wanted.earlier_rules else pdm_groups(top)
    groups = DependencyGroups(table, top.file)
    check_names("group", names, groups.names, top.file)
    for name in names:
        if name == DEFAULT_GROUP:
            for text in tool_table(top, "uv").strings("dev-dependencies"):
                yield parse_requirement(text, where)
        if name in groups.names:
            yield from groups.resolve(name)
