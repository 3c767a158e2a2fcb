"""Looking up the limits that envbuild applies, for programs that must stay within them."""

from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.text import did_you_mean


def limit(name: str) -> int:
    """Return the value of a limit, by the name that docs/limits.md gives it. A size is in bytes."""
    known = {key: value for key, value in vars(limits).items() if key.isupper() and isinstance(value, int)}
    if name not in known:
        raise InputError(f"there is no limit named {name!r}", hint=did_you_mean(name, known) or "see docs/limits.md")
    return known[name]
