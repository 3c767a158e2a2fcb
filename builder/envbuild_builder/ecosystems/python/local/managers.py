"""The manager that an image gets with a project's lock, and the variables that point it at the image's environment.

Every command that takes a spec imports this module, so it imports the readers only inside a function.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from envbuild_builder.ecosystems.python.options import PythonOptions
from envbuild_core.guest_layout import VENV

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.python.wanted import Need, Wanted


class Manager(NamedTuple):
    """A tool that writes locks."""

    name: str
    """The name of both its package and its command."""
    variables: Mapping[str, str] = {}
    """What it needs besides `VIRTUAL_ENV`. A copy of it among the project's own packages needs the same."""
    constraints: tuple[str, ...] = ()
    """Limits that its own requirements lack."""


_MANAGERS = {
    "poetry.lock": Manager("poetry"),
    "pdm.lock": Manager("pdm", constraints=("hishel<2",)),
    "Pipfile.lock": Manager("pipenv"),
    # Without UV_NO_SYNC, `uv run` would first build the project again, for which it needs the network.
    "uv.lock": Manager("uv", {"UV_PROJECT_ENVIRONMENT": VENV, "UV_NO_SYNC": "1"}),
}


def manager_of(options: PythonOptions) -> Manager | None:
    """Return the manager whose lock `from` names, if the spec installs the project."""
    return _MANAGERS.get(options.source.name) if options.project and options.source else None


def manager_variables(options: PythonOptions) -> Mapping[str, str]:
    """Return the variables with which the project's manager uses the image's virtual environment."""
    manager = manager_of(options)
    return {"VIRTUAL_ENV": VENV, **manager.variables} if manager else {}


def manager_need(options: PythonOptions, wanted: "Wanted") -> "Need | None":
    """Return the requirement for the manager, within the versions that the project says it must have."""
    from packaging.specifiers import SpecifierSet

    from envbuild_builder.ecosystems.python.readers.checks import read_toml, tool_table
    from envbuild_builder.ecosystems.python.readers.poetry.notation import version_ranges
    from envbuild_builder.ecosystems.python.readers.uv_settings import UvSettings
    from envbuild_builder.ecosystems.python.wanted import Need

    manager = manager_of(options)
    if manager is None or options.source is None:
        return None
    if manager.name == "uv":
        table, key = UvSettings.of(options.source.parent, wanted).general, "required-version"
    elif manager.name == "poetry":
        top = read_toml(options.source.with_name("pyproject.toml"), wanted)
        table, key = tool_table(top, "poetry"), "requires-poetry"
    else:
        return Need(manager.name)
    required = (table.string(key) or "").strip()
    try:
        if manager.name == "poetry" and required:
            return Need(manager.name, ranges=version_ranges(required))
        return Need(manager.name, str(SpecifierSet(f"=={required}" if required[:1].isdigit() else required)))
    except ValueError:
        problem = f"is {required!r}, which is not a range of versions"
        raise table.error(key, problem, 'write one such as ">=1"') from None
