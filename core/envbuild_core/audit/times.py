"""Finding a span of time in a large audit log without reading all of it.

Records are appended as they happen, but a log is not always in order: clocks get set back, and the logs of several
hosts get concatenated. A binary search would therefore miss records. Instead, this module samples one record in every
block. It skips a block only when the samples at its two ends are in order and both lie on the same side of the span.
"""

import json
import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import BinaryIO

from envbuild_core import limits

_BLOCK_BYTES = 128 * limits.KIB
_READ_WHOLE_BYTES = 8 * limits.MIB
_DISORDER = timedelta(minutes=1)
"""How far records may be out of order, because a process reads the clock before it gets its turn to append."""


def stretches(file: BinaryIO, since: datetime | None, until: datetime | None) -> Iterator[tuple[int, int | None]]:
    """Yield the byte ranges of `file` that may hold records from between `since` and `until`.

    `file` must be at its beginning when this is called, and is positioned at the start of each range as that range is
    yielded. The last range has None as its end, and runs to the end of the file.
    """
    size = os.fstat(file.fileno()).st_size
    if size <= _READ_WHOLE_BYTES or not (since or until):
        yield 0, None
        return
    samples = dict(_sample(file, offset) for offset in range(0, size, _BLOCK_BYTES))
    for (start, first), (end, last) in pairwise(samples.items()):
        if first and last and first <= last + _DISORDER:
            if since and max(first, last) + _DISORDER < since:
                continue
            if until and min(first, last) - _DISORDER >= until:
                continue
        file.seek(start)
        yield start, end
    yield file.seek(max(samples)), None


def _sample(file: BinaryIO, offset: int) -> tuple[int, datetime | None]:
    """Return the position of the first whole line after `offset`, and that line's time if it has a valid one."""
    file.seek(offset)
    if offset:
        file.readline(limits.MAX_AUDIT_LINE_BYTES)
    start = file.tell()
    try:
        moment = datetime.fromisoformat(json.loads(file.readline(limits.MAX_AUDIT_LINE_BYTES))["time"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return start, None
    return start, moment if moment.tzinfo else None
