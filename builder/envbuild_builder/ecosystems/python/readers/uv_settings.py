"""A project's settings for uv, from `[tool.uv]` and uv.toml. They are data, which uv itself is never given."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.options import DEFAULT_GROUP
from envbuild_builder.ecosystems.python.project_indexes import PUBLIC, ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import (
    holds_with_extras,
    read_toml,
    table_list,
    tool_table,
    warn_of_settings,
)
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_core.errors import InputError
from envbuild_core.parsing.tables import Table

_INSTALLING = (
    *("no-binary", "no-binary-package", "no-build", "no-build-package"),
    *("no-build-isolation", "no-build-isolation-package", "build-constraint-dependencies"),
    *("extra-build-dependencies", "extra-build-variables", "config-settings", "config-settings-package"),
)
"""The settings that change how locked packages are installed, and that envbuild does not honour."""
_RESOLVING = (
    *("override-dependencies", "exclude-dependencies", "dependency-metadata", "resolution", "prerelease"),
    *("exclude-newer", "exclude-newer-package", "find-links", "no-index", "index-strategy", "no-sources", "workspace"),
)
"""The settings that change which versions are chosen. A uv.lock has them built in, and otherwise they are ignored."""


@dataclass(frozen=True)
class UvSettings:
    """The settings of one project."""

    top: Table
    """The project's pyproject.toml."""
    general: Table
    """The table with the settings that a uv.toml can hold: that file if there is one, and else `[tool.uv]`."""

    @classmethod
    def of(cls, folder: Path, wanted: Wanted) -> "UvSettings":
        """Read the settings of the project in `folder`."""
        top, own = read_toml(folder / "pyproject.toml", wanted), read_toml(folder / "uv.toml", wanted)
        return cls(top, own if own.values else tool_table(top, "uv"))

    def default_groups(self) -> tuple[str, ...]:
        """Return the dependency groups that `uv sync` installs, sorted."""
        table = tool_table(self.top, "uv")
        if "default-groups" not in table:
            return (DEFAULT_GROUP,)
        if table.values["default-groups"] == "all":
            names = (DEFAULT_GROUP, *self.top.table("dependency-groups", None).values)
        else:
            names = table.strings("default-groups")
        return tuple(sorted(set(map(canonicalize_name, names))))

    def indexes(self) -> dict[str, ProjectIndex]:
        """Return the project's indexes by name, ranked in the order in which uv searches them."""
        file, found, defaults = self.general.file, dict[str, ProjectIndex](), []
        for rank, entry in enumerate(table_list(self.general, "index")):
            name, explicit = entry.string("name") or f"#{rank}", bool(entry.boolean("explicit"))
            found[name] = ProjectIndex(entry.required("url"), file, None if explicit else rank, reserved=explicit)
            if entry.boolean("default"):
                defaults.append(name)
        for url in self.general.strings("extra-index-url"):
            found[f"#{len(found)}"] = ProjectIndex(url, file, len(found))
        if defaults and not found[defaults[0]].reserved:
            found[defaults[0]] = replace(found[defaults[0]], rank=len(found))
        elif not defaults and (found or "index-url" in self.general):
            found["#default"] = ProjectIndex(self.general.string("index-url") or PUBLIC, file, len(found))
        return found

    def apply(self, groups: Collection[str], extras: Collection[str], wanted: Wanted) -> None:
        """Add the indexes and constraints to `wanted`, for a project that is resolved without its uv.lock."""
        table, indexes = tool_table(self.top, "uv"), self.indexes()
        wanted.indexes += indexes.values()
        sources = table.table("sources", None)
        for name, source in sources.values.items():
            for entry in sources_for_guest(source, str(self.top.file), wanted):
                is_chosen = all(
                    canonicalize_name(str(entry[key])) in chosen
                    for key, chosen in (("extra", extras), ("group", groups))
                    if key in entry
                )
                if "index" not in entry or not is_chosen:
                    continue
                if (index := indexes.get(str(entry["index"]))) is None:
                    problem = f"names the index `{entry['index']}`, which the project does not define"
                    raise sources.error(name, problem, "add it under [[tool.uv.index]]")
                wanted.indexes.append(replace(index, rank=None, tied=(canonicalize_name(name),)))
        for text in table.strings("constraint-dependencies"):
            wanted.add(text, f"{self.top.file}: `tool.uv.constraint-dependencies`", constraint=True)
        self.warn_of_ignored(wanted, locked=False)

    def warn_of_ignored(self, wanted: Wanted, *, locked: bool) -> None:
        """Name the settings that are not honoured. `locked` says whether the packages come from the project's lock."""
        for table in (tool_table(self.top, "uv"), self.general):
            warn_of_settings(table, _INSTALLING if locked else (*_INSTALLING, *_RESOLVING), wanted)


def sources_for_guest(source: object, where: str, wanted: Wanted) -> list[dict[str, Any]]:
    """Return those of a package's entries under `[tool.uv.sources]` whose markers hold in the guest."""
    entries: list[Any] = source if isinstance(source, list) else [source]
    if not all(isinstance(entry, dict) for entry in entries):
        hint = 'write each as NAME = { index = "…" }'
        raise InputError(f"{where}: an entry under [tool.uv.sources] is not a table", hint=hint)
    return [
        each for each in entries if "marker" not in each or holds_with_extras(str(each["marker"]), (), where, wanted)
    ]
