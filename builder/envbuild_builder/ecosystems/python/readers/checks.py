"""The checks and warnings that the readers of every manager's files share."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_builder.spec.releases import python_choices
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table, parse_toml
from envbuild_core.text import did_you_mean, read_text

_EXTRA_TEST = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")


def read_toml(path: Path, wanted: Wanted | None = None) -> Table:
    """Return the top level of one of the project's TOML files, which is empty if there is no such file.

    With `wanted`, the file is recorded there, so that an export of the sources holds it. Leave that out for a file in
    which a tool keeps passwords.
    """
    if not path.is_file():
        return Table({}, None, path)
    if wanted:
        wanted.files.append(path)
    return Table(parse_toml(read_text(path), path), None, path)


def tool_table(top: Table, name: str) -> Table:
    """Return the table `[tool.NAME]` of a pyproject.toml, which is empty if there is none."""
    return top.table("tool", None).table(name, None)


def table_list(table: Table, key: str) -> list[Table]:
    """Return an array of another tool's tables, which may have keys that envbuild does not know."""
    items = table.values.get(key)
    known = [name for item in items if isinstance(item, dict) for name in item] if isinstance(items, list) else []
    return table.tables(key, known)


def warn_of_settings(table: Table, keys: Iterable[str], wanted: Wanted) -> None:
    """Name each of `keys` that is set in `table`. They change what the project's tool installs, and are ignored."""
    for key in keys:
        if table.values.get(key) not in (None, False, [], {}):
            wanted.warnings.append(table.error(key, "is not honoured").message)


def holds_with_extras(
    marker: str, extras: Collection[str], where: str, wanted: Wanted, groups: Iterable[str] = ()
) -> bool:
    """Return whether a marker is true for the guest when all of `extras` and `groups` are chosen.

    uv and Poetry test `extra` against a set, which a standard marker cannot do. So each such test is replaced with one
    that is always true or always false.
    """

    def decided(test: re.Match[str]) -> str:
        operator, name = test.groups()
        chosen = canonicalize_name(name) in extras
        return "os_name != ''" if chosen == (operator == "==") else "os_name == ''"

    try:
        standard = Marker(_EXTRA_TEST.sub(decided, marker))
        return wanted.applies(standard, where, extras=frozenset(extras), dependency_groups=frozenset(groups))
    except (InvalidMarker, RecursionError):
        hint = "correct it, and make any lock again with its own tool"
        raise InputError(f"{where}: `{marker}` is not a valid marker", hint=hint) from None


def check_python(required: object, path: Path, wanted: Wanted) -> None:
    """Raise `InputError` unless the image's Python satisfies `required`, the `requires-python` of the file `path`."""
    try:
        allowed = SpecifierSet(str(required or ""))
    except InvalidSpecifier:
        raise InputError(f"{path}: requires-python is {required!r}, which is not a range of versions") from None
    check_python_range(str(required), allowed.contains, path, wanted)


def check_python_range(required: str, allows: Callable[[str], bool], path: Path, wanted: Wanted) -> None:
    """Raise `InputError` unless `allows` accepts the image's Python. `required` is that range as `path` writes it."""
    if not allows(wanted.release.python_full):
        fitting = next(iter(python_choices(allows)), None)
        hint = f'set version = "{fitting}" under [python]' if fitting else "an image can have any Python from 3.8"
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
