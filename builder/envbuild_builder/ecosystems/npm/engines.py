"""Warning when the image's Node is not one that the project, or a package of it, asks for in `engines.node`."""

import re
from collections.abc import Mapping
from typing import Any

from envbuild_builder.ecosystems.npm.versions import node_range, satisfies
from envbuild_builder.spec.releases import RELEASES
from envbuild_core import progress
from envbuild_core.text import count

_NAMED = 5

_Manifests = Mapping[str, Mapping[str, Any]]


def warn_of_engines(node: str, own: _Manifests, packages: _Manifests) -> None:
    """Warn of each of the project's `own` manifests that excludes the version `node`, and once for `packages`.

    Both tables are keyed by what to call the manifest. npm too only warns of this, since most such code runs anyway.
    """
    for name, wanted in _unmet(own, node).items():
        progress.warn(f"{name} asks for Node {wanted} in `engines`, and the image has {node}{_way_out(wanted)}")
    if unmet := _unmet(packages, node):
        named = [f"{name} (Node {wanted})" for name, wanted in unmet.items()][:_NAMED]
        if len(unmet) > _NAMED:
            named.append(f"and {len(unmet) - _NAMED:,} more")
        problem = f"the image's Node {node} is outside the `engines` of {count(len(unmet), 'npm package')}"
        progress.warn(f"{problem}: {', '.join(named)}{_way_out(*unmet.values())}")


def _unmet(manifests: _Manifests, node: str) -> dict[str, str]:
    """Return the range of each manifest that excludes the version `node`."""
    ranges = {name: node_range(manifest) for name, manifest in manifests.items()}
    fits = {text: satisfies(node, text) for text in set(ranges.values()) if text is not None}
    return {name: text for name, text in ranges.items() if text is not None and not fits[text]}


def _way_out(*ranges: str) -> str:
    """Return the end of a warning that names a way to get a Node that is in all of `ranges`, if there is one."""
    for release in RELEASES.values():
        if all(satisfies(release.node, wanted) for wanted in ranges):
            return f'; release = "{release.name}" under [debian] has {release.node}'
    named = {int(number) for wanted in ranges for number in re.findall(r"(?<![\d.])\d{2}(?!\d)", wanted)}
    for major in sorted(named | {number + 1 for number in named}, key=lambda number: (number % 2, number)):
        if all(satisfies(f"{major}.999.0", wanted) for wanted in ranges):  # The newest release of that line is taken.
            return f'; write node = "{major}" under [npm] to get one that fits'
    return ""
