"""Reading the pyproject.toml of a project that Poetry manages.

Poetry 1 has everything under `[tool.poetry]`. Poetry 2 also reads `[project]` and `[dependency-groups]`, and then its
own entry for a package only adds to the standard one, for example by naming an index.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP
from envbuild_builder.ecosystems.python.project_indexes import PUBLIC, ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import (
    check_names,
    check_python,
    check_python_range,
    holds_with_extras,
    read_toml,
    table_list,
    tool_table,
    warn_of_settings,
)
from envbuild_builder.ecosystems.python.readers.groups import DependencyGroups
from envbuild_builder.ecosystems.python.readers.locked import add_folder
from envbuild_builder.ecosystems.python.readers.poetry.notation import PoetryDependency, allows_python, dependencies
from envbuild_builder.ecosystems.python.wanted import Wanted, need_of, parse_requirement
from envbuild_core.digests import digest_file
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table

MAIN = "main"
"""Poetry's name for the group of the project's own dependencies, which is always installed."""
POETRY_TABLES = ("dependencies", "dev-dependencies", "group", "extras", "source")
"""The tables under `[tool.poetry]` that decide what is installed."""
_RANKS = {"default": 0, "primary": 1, "secondary": 1, "supplemental": 2, "explicit": None}
"""The place of each priority of index in Poetry's search."""


def is_poetry_project(top: Table) -> bool:
    """Return whether Poetry manages the project. One that has moved to uv may still have Poetry's old tables."""
    poetry = tool_table(top, "poetry")
    if "project" not in top:
        return bool(poetry.values)
    if tool_table(top, "uv").values and "dependencies" in top.table("project", None):
        return False
    return any(key in poetry for key in POETRY_TABLES)


class PoetryProject:
    """What the pyproject.toml `top` asks Poetry to install in the guest of `wanted`."""

    def __init__(self, top: Table, wanted: Wanted) -> None:
        self._top, self._wanted = top, wanted
        self._poetry, self._project = tool_table(top, "poetry"), top.table("project", None)
        self.name = canonicalize_name(self._project.string("name") or self._poetry.string("name") or "")
        groups = self._poetry.table("group", None)
        self._groups = {str(canonicalize_name(name)): groups.table(name, None) for name in groups.values}
        self._standard_groups = DependencyGroups(top.table("dependency-groups", None).values, top.file)
        self._extras = _by_name(self._poetry.table("extras", None))
        self._standard_extras = _by_name(self._project.table("optional-dependencies", None))

    def group_names(self) -> list[str]:
        """Return the names of all the project's groups but the main one."""
        legacy = [DEFAULT_GROUP] if "dev-dependencies" in self._poetry else []
        return sorted({*self._groups, *self._standard_groups.names, *legacy} - {MAIN})

    def extra_names(self) -> list[str]:
        """Return the names of the project's extras."""
        return sorted({*self._extras, *self._standard_extras})

    def default_groups(self) -> tuple[str, ...]:
        """Return the groups that `poetry install` installs, which are those that are not optional."""
        optional = {name for name, table in self._groups.items() if table.boolean("optional")}
        return tuple(name for name in self.group_names() if name not in optional)

    def choose(self, groups: Iterable[str] | None, extras: Iterable[str]) -> set[str]:
        """Check the spec's choices and the image's Python, name what is ignored, and return the groups to install."""
        file, wanted = self._top.file, self._wanted
        chosen = {MAIN, *(self.default_groups() if groups is None else groups)}
        check_names("group", sorted(chosen), [MAIN, *self.group_names()], file)
        check_names("extra", extras, self.extra_names(), file)
        check_python(self._project.string("requires-python"), file, wanted)
        main = self._poetry.table("dependencies", None)
        required = main.string("python") or "*"
        try:
            check_python_range(required, lambda version: allows_python(required, version), file, wanted)
        except ValueError as error:
            raise main.error("python", f"is wrong: {error}", 'write a range such as "^3.11"') from None
        warn_of_settings(self._poetry, ("requires-plugins", "build-constraints"), wanted)
        installer = read_toml(file.with_name("poetry.toml")).table("installer", None)
        warn_of_settings(installer, ("no-binary", "only-binary", "build-config-settings"), wanted)
        return chosen

    def dependencies(self, groups: Iterable[str], extras: Iterable[str]) -> list[PoetryDependency]:
        """Return the project's direct dependencies. One on the project itself is replaced by those of its extras."""
        chosen = set(extras)
        while True:
            found = [each for group in self._with_included(groups) for each in self._of_group(group, chosen)]
            more = {extra for each in found if each.need.name == self.name for extra in each.need.extras}
            if more <= chosen:
                return [each for each in found if each.need.name != self.name]
            chosen |= more

    def indexes(self) -> dict[str, ProjectIndex]:
        """Return the project's indexes by name. The public one is among them unless the project has a primary one."""
        found, has_primary = {}, False
        for source in table_list(self._poetry, "source"):
            legacy = next((key for key in ("default", "secondary") if source.boolean(key)), "primary")
            priority = source.choice("priority", _RANKS, legacy)
            has_primary |= priority in ("default", "primary")
            name = source.required("name").lower()
            url = source.string("url") or PUBLIC if name == "pypi" else source.required("url")
            found[name] = ProjectIndex(url, self._top.file, _RANKS[priority], reserved=priority == "explicit")
        found.setdefault("pypi", ProjectIndex(PUBLIC, self._top.file, None if has_primary else _RANKS["primary"]))
        return found

    def add(
        self, groups: Iterable[str] | None, extras: Collection[str], *, is_root: bool
    ) -> list[tuple[Path, tuple[str, ...]]]:
        """Add the requirements and indexes to `wanted`, and return the local folders that are needed, with extras.

        Only the root project says where to search. A local folder that it needs can just tie packages to an index.
        """
        wanted, file, indexes, folders = self._wanted, self._top.file, self.indexes(), []
        if is_root and not all(index.is_public for index in indexes.values()):
            wanted.indexes += indexes.values()
        found = self.dependencies(self.choose(groups, extras), extras)
        local = {each.need.name: each.folder for each in found if each.folder}
        for each in found:
            need = each.need
            if each.source is not None:
                if each.source not in indexes:
                    problem = f"{file}: {need.name} names the source `{each.source}`, which the project does not define"
                    raise InputError(problem, hint="add it with `poetry source add`")
                wanted.indexes.append(replace(indexes[each.source], rank=None, tied=(need.name,)))
            if folder := local.get(need.name):
                if not folder.is_dir():
                    raise InputError(f"{file}: there is no folder {folder} for {need.name}", hint="correct its `path`")
                add_folder(need.name, os.path.relpath(folder, file.parent), file, wanted)
                folders.append((folder, need.extras))
            elif (archive := _local_path(need.url)) and archive.is_file():
                wanted.files.append(archive)
                wanted.needs.append(replace(need, hashes=(digest_file(archive),)))
            else:
                wanted.needs.append(need)
        return folders

    def _with_included(self, groups: Iterable[str]) -> list[str]:
        found = sorted(groups)
        for name in found:
            included = self._groups[name].strings("include-groups") if name in self._groups else ()
            found += sorted(set(map(canonicalize_name, included)).difference(found))
        return found

    def _of_group(self, group: str, extras: Collection[str]) -> Iterator[PoetryDependency]:
        if group == MAIN:
            yield from self._of_main(extras)
        if group == DEFAULT_GROUP:
            yield from self._of_table(self._poetry.table("dev-dependencies", None), extras)
        if group in self._groups:
            yield from self._of_table(self._groups[group].table("dependencies", None), extras)
        if group in self._standard_groups.names:
            yield from self._of_standard(self._standard_groups.resolve(group), extras)

    def _of_main(self, extras: Collection[str]) -> Iterator[PoetryDependency]:
        where = str(self._top.file)
        texts = [*self._project.strings("dependencies")]
        texts += [text for extra in sorted(extras) for text in self._standard_extras.get(extra, ())]
        standard = list(self._of_standard((parse_requirement(text, where) for text in texts), extras))
        yield from standard
        table = self._poetry.table("dependencies", None)
        if not self._project.strings("dependencies") and (
            not self._standard_extras or "dependencies" in self._project.strings("dynamic")
        ):
            yield from self._of_table(table, extras)
            return
        names = {each.need.name for each in standard} | self._listed_by(extras)
        yield from (each for each in self._entries(table, extras) if each.need.name in names)

    def _of_table(self, table: Table, extras: Collection[str]) -> Iterator[PoetryDependency]:
        listed = self._listed_by(extras)
        return (each for each in self._entries(table, extras) if not each.optional or each.need.name in listed)

    def _listed_by(self, extras: Collection[str]) -> set[str]:
        """Return the names of the optional dependencies that `extras` switch on."""
        where = f"{self._top.file}: `tool.poetry.extras`"
        texts = (text for extra in extras for text in self._extras.get(extra, ()))
        return {canonicalize_name(parse_requirement(text, where).name) for text in texts}

    def _entries(self, table: Table, extras: Collection[str]) -> Iterator[PoetryDependency]:
        for name, value in table.values.items():
            if name.lower() == "python":
                continue
            try:
                yield from dependencies(name, value, extras, self._top.file, self._wanted)
            except ValueError as error:
                raise table.error(name, f"is wrong: {error}", "`poetry check` says more") from None

    def _of_standard(self, requirements: Iterable[Requirement], extras: Collection[str]) -> Iterator[PoetryDependency]:
        for each in requirements:
            if not each.marker or holds_with_extras(str(each.marker), extras, str(self._top.file), self._wanted):
                local = _local_path(each.url)
                yield PoetryDependency(need_of(each), folder=local if local and local.is_dir() else None)


def _by_name(table: Table) -> dict[str, tuple[str, ...]]:
    return {canonicalize_name(name): table.strings(name) for name in table.values}


def _local_path(url: str | None) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url and url.startswith("file:") else None
