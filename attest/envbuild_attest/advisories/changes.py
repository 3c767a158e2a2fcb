"""Reads OSV's list of changes, to find the records that an update has to fetch.

Beside each ecosystem's dump, OSV publishes `modified_id.csv`. It has a line `DATE,ID` for every record, newest first,
so only its start has to be read.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from envbuild_attest.advisories.osv import parse_timestamp
from envbuild_core import limits
from envbuild_core.errors import MalformedError

CHANGE_LIST = "modified_id.csv"
DATE_TOLERANCE_SECONDS = 1
"""How far a date in the list may be from the record's own, since the two can be rounded differently."""

# A record can reach the list after newer ones have. So the reading stops only after this many lines in a row that are
# no newer than the last update, and that the database already has.
_OVERLAP_LINES = 500
# An id becomes part of an address, so it can have no slash.
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?([0-9][0-9TZ:.+-]{9,40}),([A-Za-z0-9][A-Za-z0-9._:+-]{0,255})\r?")
_LONGEST_LINE_BYTES = 512


class ListedRecord(NamedTuple):
    """One line of the list: a record, and when it last changed, in seconds since 1970."""

    id: str
    modified: float


def read_changes(pieces: Iterable[bytes]) -> Iterator[ListedRecord]:
    """Yield the lines of a list that arrives in pieces, reading no further than needed, or raise `MalformedError`."""
    previous = float("inf")
    for line in _lines(pieces):
        match = _LINE.fullmatch(line)
        if match is None:
            raise MalformedError("it has a line that is not a date and an id")
        change = ListedRecord(match[2].decode(), parse_timestamp(match[1].decode()))
        if change.modified > previous + DATE_TOLERANCE_SECONDS:
            raise MalformedError("it does not have the newest records first")
        previous = min(previous, change.modified)
        yield change


def missing_changes(
    changes: Iterable[ListedRecord], since: float, stored: Callable[[str], float | None]
) -> list[ListedRecord]:
    """Return the changes that the database lacks, or raise `MalformedError` if the whole dump has to be fetched.

    `since` is the date that the last update reached. `stored` returns the date of a record in the database.
    """
    missing: dict[str, ListedRecord] = {}
    known_in_a_row, is_current = 0, False
    for change in changes:
        is_current = is_current or change.modified >= since - DATE_TOLERANCE_SECONDS
        have = stored(change.id)
        is_recent = change.modified > since
        if have is None or change.modified > have + (0 if is_recent else DATE_TOLERANCE_SECONDS):
            missing.setdefault(change.id, change)
            known_in_a_row = 0
        elif not is_recent:
            known_in_a_row += 1
        if len(missing) > limits.MAX_ADVISORY_CHANGES:
            raise MalformedError(f"it has over {limits.MAX_ADVISORY_CHANGES:,} changes")
        if known_in_a_row == _OVERLAP_LINES:
            break
    if not is_current:
        raise MalformedError("it is older than the records that came from there")
    return list(missing.values())


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each line that is not blank."""
    unfinished, size = b"", 0
    for piece in pieces:
        size += len(piece)
        if size > limits.MAX_ADVISORY_LIST_BYTES:
            raise MalformedError(f"its recent part is over the limit of {limits.MAX_ADVISORY_LIST_BYTES:,} bytes")
        *lines, unfinished = (unfinished + piece).split(b"\n")
        yield from filter(bytes.strip, lines)
        if len(unfinished) > _LONGEST_LINE_BYTES:
            raise MalformedError("it has a line that is too long")
    if unfinished.strip():
        yield unfinished
