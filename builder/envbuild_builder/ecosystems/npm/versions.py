"""Comparing versions with npm's ranges, such as `^1.2` or `>=18 <23`."""

import re
from collections.abc import Mapping

from envbuild_core import limits


def satisfies(version: str, wanted: str) -> bool:
    """Return whether `version` is in the range `wanted`. As in npm, nothing is in a range that is not valid."""
    import nodesemver

    if max(len(version), len(wanted)) > limits.MAX_VERSION_RANGE_CHARS:
        return False
    try:
        return bool(nodesemver.satisfies(version, wanted.strip() or "*", loose=True))
    except (ValueError, TypeError):
        return False


def exact_version(wanted: str) -> str | None:
    """Return the version if the range `wanted` names exactly one, and otherwise None."""
    found = re.fullmatch(r"\s*=?\s*v?(\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?)\s*", wanted, re.ASCII)
    return found[1] if found else None


def node_range(manifest: Mapping[str, object]) -> str | None:
    """Return the range in a package.json's `engines.node`, if it has one. Like npm, this ignores a list."""
    engines = manifest.get("engines")
    wanted = engines.get("node") if isinstance(engines, dict) else None
    return wanted if isinstance(wanted, str) else None
