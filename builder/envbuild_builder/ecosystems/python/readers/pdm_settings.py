"""A project's settings for PDM, from `[tool.pdm]` and pdm.toml."""

import re
from typing import Any

from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.python.project_indexes import PUBLIC, ProjectIndex
from envbuild_builder.ecosystems.python.readers.checks import read_toml, table_list, tool_table, warn_of_settings
from envbuild_builder.ecosystems.python.wanted import Wanted
from envbuild_core.parsing.tables import Table

_EDITABLE = re.compile(r"-e\s+(?P<url>[^#\s]+)#egg=(?P<name>[^&\s;]+)(?:&(?P<more>[^\s;]+))?(?P<marker>.*)")


def is_pdm_project(top: Table) -> bool:
    """Return whether PDM manages the project. One that only builds with PDM's backend does not count."""
    manages = tool_table(top, "pdm").values.keys() & {"dev-dependencies", "source", "resolution", "distribution"}
    return bool(manages) and not tool_table(top, "uv").values


def pdm_groups(top: Table) -> dict[str, Any]:
    """Return the project's dependency groups by their normalised names, with PDM's own table merged in.

    PDM's editable requirements, `-e URL#egg=NAME`, are rewritten as `NAME @ URL`.
    """
    standard = top.table("dependency-groups", None).values
    groups: dict[str, Any] = {canonicalize_name(name): items for name, items in standard.items()}
    own = tool_table(top, "pdm").table("dev-dependencies", None)
    for name in own.values:
        listed = groups.get(canonicalize_name(name), [])
        if isinstance(listed, list):
            groups[canonicalize_name(name)] = [*listed, *map(_standard_requirement, own.strings(name))]
    return groups


def pdm_indexes(top: Table, wanted: Wanted) -> list[ProjectIndex]:
    """Return the indexes that PDM searches. The public one comes first, unless a source has its name."""
    settings = tool_table(top, "pdm")
    configured = read_toml(top.file.with_name("pdm.toml")).table("pypi", None)
    sources = {source.required("name"): source for source in table_list(settings, "source")}
    named = [name for name, value in configured.values.items() if isinstance(value, dict) and "url" in value]
    sources |= {name: configured.table(name, None) for name in named if name not in sources}
    in_order = settings.table("resolution", None).boolean("respect-source-order")
    found = [] if "pypi" in sources else [ProjectIndex(configured.string("url") or PUBLIC, configured.file, 0)]
    for name, source in sources.items():
        url = source.string("url") or configured.table(name, None).string("url")
        if not url and name != "pypi":
            # PDM takes the address from the user's own configuration of it, which envbuild does not read.
            wanted.warnings.append(source.error("url", f"is missing, so the index `{name}` cannot be used").message)
            url = f"unknown://{name}"
        tied, excluded = (tuple(map(str.lower, source.strings(f"{key}_packages"))) for key in ("include", "exclude"))
        rank, file = len(found) if in_order else 0, source.file if "url" in source else configured.file
        found.append(ProjectIndex(url or PUBLIC, file, rank, tied, excluded, reserved="*" in excluded))
    return found


def apply_pdm_settings(top: Table, wanted: Wanted) -> None:
    """Add the indexes to `wanted`, for a project that is resolved without its pdm.lock, and name what is ignored."""
    settings = tool_table(top, "pdm")
    indexes = pdm_indexes(top, wanted)
    if not all(index.is_public for index in indexes):
        wanted.indexes += indexes
    resolution = settings.table("resolution", None)
    warn_of_settings(resolution, ("overrides", "excludes", "allow-prereleases", "exclude-newer"), wanted)
    warn_of_pdm_settings(top, wanted)


def warn_of_pdm_settings(top: Table, wanted: Wanted) -> None:
    """Name the settings that change how PDM installs from a lock, which envbuild does not honour."""
    settings = tool_table(top, "pdm")
    warn_of_settings(settings, ("plugins",), wanted)
    warn_of_settings(settings.table("options", None), ("install", "sync"), wanted)
    warn_of_settings(settings.table("resolution", None), ("no-binary", "only-binary"), wanted)


def _standard_requirement(text: str) -> str:
    if match := _EDITABLE.fullmatch(text.strip()):
        fragment = f"#{match['more']}" if match["more"] else ""
        return f"{match['name']} @ {match['url']}{fragment} {match['marker']}"
    return re.sub(r"^-e\s+", "", text.strip())
