"""The `[python]` table of a spec."""

import re
from pathlib import Path
from typing import NamedTuple

from envbuild_builder.spec.keys import FlagKey, TableKey, TextKey, TextListKey
from envbuild_builder.spec.releases import RELEASES, Release
from envbuild_builder.spec.values import local_path, one_line, sorted_set
from envbuild_core.errors import InputError
from envbuild_core.guest_layout import VENV
from envbuild_core.parsing.tables import Table

DEFAULT_GROUP = "dev"
"""The dependency group that is taken unless the spec or the project says otherwise. A project need not have it."""


def _group_or_extra(text: str) -> str:
    """Normalise a name as `packaging` would. Importing that here would slow down every command that takes a spec."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text.strip()):
        raise InputError(f"{text!r} is not the name of a group or an extra")
    return re.sub(r"[-_.]+", "-", text.strip()).lower()


_VERSIONS = r"^3\.([89]|[1-9][0-9])(\.(0|[1-9][0-9]?))?$"

_VERSION = TextKey(
    "version",
    "The version of Python, from 3.8. It picks the Debian release that has it, or else comes from conda-forge.",
    pattern=_VERSIONS,
)
_PACKAGES = TextListKey("packages", "The requirements to install, as pip takes them.", one_line)
_FROM = TextKey(
    "from",
    "A requirements file, pyproject.toml, setup.py, or a lock of uv, Poetry, PDM or Pipenv to take packages from.",
    local_path,
)
_GROUPS = TextListKey(
    "groups",
    "The project's dependency groups to install. By default, those that its own tool installs.",
    _group_or_extra,
)
_EXTRAS = TextListKey("extras", "The project's extras to install.", _group_or_extra)
_BUILD_PACKAGES = TextListKey(
    "build_packages",
    "Requirements that are added to the build requirements of every source distribution and local package.",
    one_line,
)
_PROJECT = FlagKey("project", "Whether each sandbox installs the project and its local packages, editable.")
PYTHON_TABLE = TableKey(
    "python",
    f"A virtual environment at {VENV}.",
    (_VERSION, _PACKAGES, _FROM, _GROUPS, _EXTRAS, _PROJECT, _BUILD_PACKAGES),
)


class PythonOptions(NamedTuple):
    """The `[python]` table."""

    packages: tuple[str, ...]
    source: Path | None
    """The file that `from` names."""
    groups: tuple[str, ...] | None
    """The dependency groups to install, or None for those that the project's own tool installs by default."""
    extras: tuple[str, ...]
    build_packages: tuple[str, ...]
    version: str | None = None
    """The version of Python, with or without its patch number, or None if any will do."""
    project: bool = False


def read_python_table(table: Table) -> PythonOptions:
    """Check the keys of `[python]` and return their values."""
    if _FROM.name not in table:
        for key, harmless in ((_GROUPS, {DEFAULT_GROUP}), (_EXTRAS, set())):
            if set(table.strings(key.name)) - harmless:
                raise table.error(key.name, "needs a project to take them from", 'add from = "pyproject.toml"')
    source = _FROM.read(table)
    return PythonOptions(
        packages=_PACKAGES.read(table),
        source=None if source is None else table.file.parent / source,
        groups=sorted_set(_GROUPS.read(table)) if _GROUPS.name in table else None,
        extras=sorted_set(_EXTRAS.read(table)),
        build_packages=_BUILD_PACKAGES.read(table),
        version=_read_version(table),
        project=_PROJECT.read(table),
    )


def release_for_version(table: Table, chosen: Release | None) -> Release | None:
    """Return the Debian release that has `python.version`, unless one is already `chosen` or none has it."""
    version = _read_version(table)
    if chosen or version is None:
        return chosen
    return next((each for each in RELEASES.values() if each.has_python(version)), None)


def _read_version(table: Table) -> str | None:
    written = table.values.get(_VERSION.name)
    if isinstance(written, float):
        meant = "3.10" if str(written) == "3.1" else written
        raise table.error(_VERSION.name, "must be text in quotes", f'write version = "{meant}"')
    version = _VERSION.read(table)
    if version is None:
        return None
    if not re.fullmatch(_VERSIONS, version.strip()):
        problem = f"is {version!r}, which is not a version of Python from 3.8 on"
        raise table.error(_VERSION.name, problem, 'write one such as "3.12" or "3.12.4"')
    return version.strip()
