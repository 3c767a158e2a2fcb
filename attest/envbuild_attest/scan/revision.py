"""The scanner's revision, and which cataloguers changed in each revision.

Admission compares an image's signed SBOM with a new scan. So a change that alters what any image's SBOM says needs a
new row here, or the images that were signed before it stop booting. That includes an upgrade of picklescan, whose list
of dangerous callables is part of `models`.
"""

CHANGES: dict[int, frozenset[str]] = {1: frozenset(), 2: frozenset({"conda"})}
"""What each revision changed in the SBOM: any of deb, conda, pypi, npm, nix, generic, system, models, files."""

REVISION = max(CHANGES)


def changed_since(revision: int) -> frozenset[str]:
    """Return the cataloguers that may describe an image differently from how they did at `revision`."""
    return frozenset().union(*(names for number, names in CHANGES.items() if number > revision))
