"""Sizes such as `4GiB`, durations such as `7d`, and timestamps."""

import re
from datetime import UTC, datetime

from envbuild_core.errors import InputError

_QUANTITY = re.compile(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([A-Za-z]+)\s*")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
"""The size of each unit, by its lower-case name. `G`, `Gi` and `GiB` are powers of 1024, and `GB` one of 1000."""


def parse_size(text: str) -> int:
    """Return the bytes in a size such as `512MiB`. A number without a unit raises `InputError`."""
    return _parse(text, _BYTES, "a size", '"512MiB" or "4GiB"')


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as `12h`. A number without a unit raises `InputError`."""
    return _parse(text, _SECONDS, "a duration", '"12h" or "7d"')


def format_size(size: int) -> str:
    """Return a number of bytes in a form for people, such as `1.5 KiB`."""
    value = float(size)
    for unit in ("B", "KiB", "MiB", "GiB"):
        if value < 1024:
            return f"{value:.1f}".removesuffix(".0") + f" {unit}"
        value /= 1024
    return f"{value:.1f} TiB"


def _parse(text: str, units: dict[str, int], what: str, examples: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match or match[2].lower() not in units:
        raise InputError(f"{text!r} is not {what}", hint=f"write a number and a unit, such as {examples}")
    return round(float(match[1]) * units[match[2].lower()])


def timestamp(moment: datetime | None = None) -> str:
    """Return `moment`, or the present time, as envbuild's records spell it: ISO 8601 in UTC, to the millisecond."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
