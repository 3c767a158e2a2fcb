"""Warning when the image's Node is not one that the project, or a package of it, asks for in `engines.node`."""

from collections.abc import Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.versions import satisfies
from envbuild_builder.spec.releases import RELEASES, Release
from envbuild_core import progress
from envbuild_core.text import count

_NAMED = 5

_Manifests = Mapping[str, Mapping[str, Any]]


def warn_of_engines(release: Release, own: _Manifests, packages: _Manifests) -> None:
    """Warn of each of the project's `own` manifests that excludes the Node of `release`, and once for `packages`.

    Both tables are keyed by what to call the manifest. npm too only warns of this, since most such code runs anyway.
    """
    for name, wanted in _unmet(own, release).items():
        progress.warn(f"{name} asks for Node {wanted} in `engines`, and the image has {release.node}{_way_out(wanted)}")
    if unmet := _unmet(packages, release):
        named = [f"{name} (Node {wanted})" for name, wanted in unmet.items()][:_NAMED]
        if len(unmet) > _NAMED:
            named.append(f"and {len(unmet) - _NAMED:,} more")
        problem = f"the image's Node {release.node} is outside the `engines` of {count(len(unmet), 'npm package')}"
        progress.warn(f"{problem}: {', '.join(named)}{_way_out(*unmet.values())}")


def _unmet(manifests: _Manifests, release: Release) -> dict[str, str]:
    """Return the range of each manifest that excludes the release's Node. Like npm, this ignores a list."""
    tables = {name: manifest.get("engines") for name, manifest in manifests.items()}
    ranges = {name: table.get("node") for name, table in tables.items() if isinstance(table, dict)}
    return {name: text for name, text in ranges.items() if isinstance(text, str) and not satisfies(release.node, text)}


def _way_out(*ranges: str) -> str:
    """Return the end of a warning that names a Debian release whose Node is in all of `ranges`, if there is one."""
    for release in RELEASES.values():
        if all(satisfies(release.node, wanted) for wanted in ranges):
            return f'; release = "{release.name}" under [debian] has {release.node}'
    return ""
