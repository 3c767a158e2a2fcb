"""Helpers for showing envbuild's results to a person, as the command line does.

Names and paths in a result often come from an image or a guest, and so are untrusted. Pass them through `printable`
before they reach a terminal.
"""

from envbuild_core import digests
from envbuild_core.files import write_atomic
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count, printable

__all__ = ["count", "format_size", "printable", "short_digest", "write_atomic"]


def short_digest(digest: str) -> str:
    """Return `sha256:` and the first 12 hex digits of `digest`, which is enough to refer to a stored image."""
    return digests.short(digest)
