"""The dependencies of the user's own project. The project itself is not installed: it imports from /workspace."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.declared import read_declared
from envbuild_builder.ecosystems.python.wanted import Wanted, need_of, parse_requirement
from envbuild_builder.spec.releases import RELEASES
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import did_you_mean, read_text

DEFAULT_GROUP = "dev"


def add_project(folder: Path, extras: Iterable[str], wanted: Wanted, groups: Iterable[str] = ()) -> None:
    def read(name: str) -> str | None:
        if not (folder / name).is_file():
            return None
        text = read_text(folder / name)
        wanted.files.append(folder / name)
        return text

    path = folder / "pyproject.toml"
    top = Table(parse_toml(read(path.name) or "", path), None, path)
    project, uv = top.table("project", None), top.table("tool", None).table("uv", None)
    project.strings("dependencies")
    check_python(project.string("requires-python"), path, wanted)
    declared, where = read_declared(read, str(folder.absolute())), str(path if top.values else folder)
    if declared.requires is None:
        hint = 'list them under [project] dependencies, or export them and use from = "requirements.txt"'
        raise InputError(f"{where}: the project's dependencies cannot be read without running its build", hint=hint)
    requires = [parse_requirement(text, where) for text in declared.requires]
    offered = {str(canonicalize_name(extra)) for extra in project.table("optional-dependencies", None).values}
    chosen = {str(canonicalize_name(extra)) for extra in extras}
    if offered or ("optional-dependencies" not in project.values.get("dynamic", ()) and project.values):
        check_names("extra", chosen, offered, path)

    def of_extra(extra: str) -> list[Requirement]:
        return [item for item in requires if wanted.applies(item.marker, where, extra=extra)]

    grouped = (parse_requirement(text, where) for text in _in_groups(top, uv, groups))
    pending = [item for item in grouped if wanted.applies(item.marker, where)]
    pending += [item for extra in ("", *chosen) for item in of_extra(extra)]
    sources = {str(canonicalize_name(name)): source for name, source in uv.table("sources", None).values.items()}
    while pending:
        need = need_of(pending.pop())
        if need.name == canonicalize_name(declared.name or ""):
            pending += [item for extra in set(need.extras) - chosen for item in of_extra(extra)]
            chosen.update(need.extras)
        elif need.name in sources and "'index'" not in str(sources[need.name]):
            problem = f"{path} takes {need.name} from [tool.uv.sources], which is uv's own configuration"
            raise InputError(problem, hint='run `uv lock`, and use from = "uv.lock"')
        else:
            wanted.needs.append(need)


def check_python(required: object, path: Path, wanted: Wanted) -> None:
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
    """Every group or extra must exist, except the default group."""
    known = sorted(offered)
    for name in names:
        if name not in known and (kind, name) != ("group", DEFAULT_GROUP):
            hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
            raise InputError(f"{path} has no {kind} `{name}`", hint=hint)


def _in_groups(top: Table, uv: Table, names: Iterable[str]) -> Iterator[str]:
    listed = top.table("dependency-groups", None).values
    groups = {str(canonicalize_name(name)): items for name, items in listed.items()}
    check_names("group", names, groups, top.file)
    for name in names:
        yield from uv.strings("dev-dependencies") if name == DEFAULT_GROUP else ()
        yield from _group(groups, name, top.file, ()) if name in groups else ()


def _group(groups: Mapping[str, Any], name: str, path: Path, parents: tuple[str, ...]) -> Iterator[str]:
    if name in parents or len(parents) >= limits.MAX_INCLUDE_DEPTH:
        raise InputError(f"{path}: the group `{name}` includes itself")
    if not isinstance(groups.get(name), list):
        raise InputError(f"{path}: there is no group `{name}` that is a list")
    for item in groups[name]:
        if isinstance(item, dict) and "include-group" in item:
            yield from _group(groups, canonicalize_name(str(item["include-group"])), path, (*parents, name))
        else:
            yield str(item)
