"""The `[dependency-groups]` table of a pyproject.toml (PEP 735).

`packaging` resolves the groups. This module adds a bound on how deeply they nest, and errors that name the file.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.wanted import parse_requirement
from envbuild_core import limits
from envbuild_core.errors import InputError


class DependencyGroups:
    """The dependency groups in `table`, which was read from the file `path`.

    `names` has their normalised names. If two groups have the same one, the later group wins. A group is checked only
    when it is used.
    """

    def __init__(self, table: Mapping[str, Any], path: Path) -> None:
        self._path = path
        self._groups: dict[str, Any] = {}
        for name, items in table.items():
            self._groups[canonicalize_name(name)] = list(map(_plain_item, items)) if isinstance(items, list) else items
        self._resolver = DependencyGroupResolver(self._groups)
        self.names = self._groups.keys()

    def resolve(self, name: str) -> tuple[Requirement, ...]:
        """Return the requirements of a group and of the groups that it includes. Raises `InputError` if one is bad."""
        level = {name}
        for _ in range(limits.MAX_INCLUDE_DEPTH):
            level = {included for group in sorted(level) for included in self._includes(group)}
            if not level:
                return self._resolver.resolve(name)
        raise InputError(
            f"{self._path}: the group `{name}` leads to a group that includes itself, "
            f"or to includes more than {limits.MAX_INCLUDE_DEPTH} groups deep",
            hint="remove one of the `include-group` entries",
        )

    def _includes(self, name: str) -> list[str]:
        """Check one group, and return the names of the groups that it includes directly."""
        if not isinstance(self._groups.get(name), list):
            raise InputError(
                f"{self._path}: there is no group `{name}` that is a list",
                hint=f'write {name} = ["…"] under [dependency-groups], or remove the `include-group` that names it',
            )
        for item in self._groups[name]:
            if isinstance(item, str):
                parse_requirement(item, str(self._path))  # `packaging`'s own error would show a URL's password
        items = self._resolver.lookup(name)
        return [canonicalize_name(item.include_group) for item in items if isinstance(item, DependencyGroupInclude)]


def _plain_item(item: object) -> str | dict[str, str]:
    """Return a group's item in the strict form that `packaging` takes, without stray keys or surrounding spaces."""
    if isinstance(item, dict) and "include-group" in item:
        return {"include-group": str(item["include-group"])}
    return str(item).strip()
