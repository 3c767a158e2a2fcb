"""Turning the usual names of licences into SPDX identifiers. An ambiguous name stays as it was written."""

import re
from collections.abc import Iterable

from envbuild_attest.scan.cataloguers.records import line

_GNU = re.compile(r"(agpl|lgpl|gpl|gfdl)[- ]?v?([123])(\.[0-3])?(\+?)")
_SPELLINGS = {
    "Apache-2.0": (
        "apache 2",
        "apache-2",
        "apache 2.0",
        "apache 2.0 license",
        "apache license 2.0",
        "apache license, version 2.0",
        "apache license version 2.0",
        "apache software license 2.0",
    ),
    "BSD-2-Clause": ("bsd 2-clause", "bsd 2-clause license", "2-clause bsd"),
    "BSD-3-Clause": ("bsd 3-clause", "bsd 3-clause license", "3-clause bsd", "3-clause bsd license", "new bsd"),
    "BSD-4-Clause": (),
    "CC0-1.0": ("cc0",),
    "ISC": ("isc license", "isc license (iscl)"),
    "MIT": ("expat", "mit license", "the mit license", "the mit license (mit)"),
    "MPL-2.0": ("mpl 2.0", "mozilla public license 2.0 (mpl 2.0)"),
    "Unlicense": ("the unlicense (unlicense)",),
    "Zlib": (),
}
_IDS = {spelling: spdx for spdx, spellings in _SPELLINGS.items() for spelling in (spdx.lower(), *spellings)}


def license_names(values: Iterable[object]) -> tuple[str, ...]:
    """Return the distinct licences that `values` name, sorted. A whole licence text is named by its first line."""
    return tuple(sorted({_spdx(name) for name in map(line, values) if name and name != "UNKNOWN"}))


def _spdx(name: str) -> str:
    if gnu := _GNU.fullmatch(name.lower()):
        return f"{gnu[1].upper()}-{gnu[2]}{gnu[3] or '.0'}-{'or-later' if gnu[4] else 'only'}"
    return _IDS.get(name.lower(), name)
