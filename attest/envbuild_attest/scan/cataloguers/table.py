"""The table of cataloguers. The builder and its Nix library each have a matching table, and a test compares them."""

from envbuild_attest.scan.cataloguers import conda, debian, flakes, models, npm, python

CATALOGUERS = (
    flakes.CATALOGUER,
    debian.CATALOGUER,
    conda.CATALOGUER,
    python.CATALOGUER,
    npm.CATALOGUER,
    models.CATALOGUER,
)
"""When two packages record the same file and nothing else decides between them, the earlier cataloguer's owns it."""
