"""The scanner's revision, and which cataloguers changed in each revision.

Admission compares an image's signed SBOM with a new scan. So a change that alters what any image's SBOM says needs a
new row here, or the images that were signed before it stop booting. That includes an upgrade of picklescan, whose list
of dangerous callables is part of `ratings`.
"""

CHANGES: dict[int, frozenset[str]] = {1: frozenset(), 2: frozenset({"conda"}), 3: frozenset({"ratings"})}
"""What each revision changed in the SBOM.

Any difference in the components of a cataloguer that is named here is excused. The names are deb, conda, pypi, npm,
nix, generic, system, embedded, models and files. `ratings` is narrower than `models`: it excuses only which files count
as models and how they are rated.
"""

LOOKS_INSIDE = 3
"""The first revision to list embedded packages and overlaps.

They are pure additions, so they excuse nothing. An older SBOM is compared with today's claims without them.
"""

REVISION = max(CHANGES)


def changed_since(revision: int) -> frozenset[str]:
    """Return the cataloguers that may describe an image differently from how they did at `revision`."""
    return frozenset().union(*(names for number, names in CHANGES.items() if number > revision))
