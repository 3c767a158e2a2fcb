"""Reading the dependencies, extras and dependency groups of the user's own Python project.

The project itself is not installed in the image. In a sandbox it is imported from the workspace.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.readers.declared import read_declared
from envbuild_builder.ecosystems.python.readers.groups import DependencyGroups
from envbuild_builder.ecosystems.python.wanted import Wanted, need_of, parse_requirement
from envbuild_builder.spec.releases import RELEASES
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import did_you_mean, read_text

DEFAULT_GROUP = "dev"
"""The dependency group that a spec takes unless it says otherwise. A project need not have it."""


def add_project(folder: Path, extras: Iterable[str], wanted: Wanted, groups: Iterable[str] = ()) -> None:
    """Add the dependencies of the project in `folder` to `wanted`, with those of the named extras and groups.

    Raises `InputError` if they cannot be read without running the project's code, if an extra or group does not exist,
    or if the project does not support the image's Python.
    """

    def read(name: str) -> str | None:
        if not (folder / name).is_file():
            return None
        text = read_text(folder / name)
        wanted.files.append(folder / name)
        return text

    path = folder / "pyproject.toml"
    top = Table(parse_toml(read(path.name) or "", path), None, path)
    project = top.table("project", None)
    uv = top.table("tool", None).table("uv", None)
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

    pending = [item for item in _group_requirements(top, uv, groups, where) if wanted.applies(item.marker, where)]
    pending += [item for extra in ("", *chosen) for item in of_extra(extra)]
    sources = {str(canonicalize_name(name)): source for name, source in uv.table("sources", None).values.items()}
    while pending:
        need = need_of(pending.pop())
        if need.name == canonicalize_name(declared.name or ""):
            # A project that requires itself, as in `project[test]`, is asking for more of its own extras.
            pending += [item for extra in set(need.extras) - chosen for item in of_extra(extra)]
            chosen.update(need.extras)
        elif need.name in sources and "'index'" not in str(sources[need.name]):
            problem = f"{path} takes {need.name} from [tool.uv.sources], which is uv's own configuration"
            raise InputError(problem, hint='run `uv lock`, and use from = "uv.lock"')
        else:
            wanted.needs.append(need)


def check_python(required: object, path: Path, wanted: Wanted) -> None:
    """Raise `InputError` unless the image's Python satisfies `required`, the `requires-python` of the file `path`."""
    try:
        allowed = SpecifierSet(str(required or ""))
    except InvalidSpecifier:
        raise InputError(f"{path}: requires-python is {required!r}, which is not a range of versions") from None
    if wanted.release.python_full not in allowed:
        fitting = [release.python for release in RELEASES.values() if release.python_full in allowed]
        choices = " or ".join(release.python_full for release in RELEASES.values())
        hint = f'set version = "{fitting[0]}" under [python]' if fitting else f"an image can have Python {choices}"
        raise InputError(f"{path} needs Python {required}, and the image has {wanted.release.python_full}", hint=hint)


def check_names(kind: str, names: Iterable[str], offered: Iterable[str], path: Path) -> None:
    """Raise `InputError` if one of `names` is not among those that the file `path` offers.

    `kind` is "group" or "extra". The default group may be missing.
    """
    known = sorted(offered)
    for name in names:
        if name not in known and (kind, name) != ("group", DEFAULT_GROUP):
            hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
            raise InputError(f"{path} has no {kind} `{name}`", hint=hint)


def _group_requirements(top: Table, uv: Table, names: Iterable[str], where: str) -> Iterator[Requirement]:
    """Yield the requirements of the named groups. As in uv, `tool.uv.dev-dependencies` is part of the default group."""
    groups = DependencyGroups(top.table("dependency-groups", None).values, top.file)
    check_names("group", names, groups.names, top.file)
    for name in names:
        if name == DEFAULT_GROUP:
            for text in uv.strings("dev-dependencies"):
                yield parse_requirement(text, where)
        if name in groups.names:
            yield from groups.resolve(name)
