"""The scanner's revision, and which cataloguers changed in each.

A change that alters what any image's SBOM says needs a new row here, or images signed before it stop booting.
That includes an upgrade of picklescan, whose list of dangerous callables is part of `models`.
"""

CHANGES: dict[int, frozenset[str]] = {1: frozenset()}
"""By revision, some of: deb, pypi, npm, nix, generic, system, models, files."""

REVISION = max(CHANGES)


def changed_since(revision: int) -> frozenset[str]:
    """The cataloguers that may describe an image differently from how they did at `revision`."""
    return frozenset().union(*(names for number, names in CHANGES.items() if number > revision))
