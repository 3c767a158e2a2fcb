"""What the readers of embedded packages yield and raise."""

import json
from typing import NamedTuple

from envbuild_attest.scan.cataloguers.records import purl


class UnreadError(Exception):
    """A file says that it holds packages, but not all of them can be read.

    The message is signed in SBOMs. So it never quotes a library's own message, and must not be reworded.
    """


class Carried(NamedTuple):
    """A package inside a file. The fields mean what those of `Package` do."""

    ecosystem: str
    name: str
    version: str
    purl: str
    licenses: tuple[str, ...] = ()
    member: str = ""


def unpublished(name: str, version: str) -> Carried:
    """Return a package that does not say in which ecosystem, or under which name, it was published."""
    return Carried("generic", name, version, purl("generic", name.replace("/", "-"), version))


def parse_json(data: bytes) -> object:
    """Parse a JSON document in UTF-8, UTF-16 or UTF-32, or raise `UnreadError`."""
    try:
        # No number is used. As text, a very long one cannot meet Python's adjustable limit on digits.
        return json.loads(data, parse_int=str)
    except (ValueError, RecursionError):
        raise UnreadError("its list of packages is not valid JSON") from None
