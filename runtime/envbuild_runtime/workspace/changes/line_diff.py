"""Compares two texts line by line, and formats the result as the hunks of a unified diff.

`difflib` alone can take quadratic time or worse, and the guest chooses the text. So this uses patience diff: lines that
occur exactly once on each side anchor the comparison, and `difflib` sees only the small gaps between them. A large gap
is shown as replaced whole.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

_CONTEXT_LINES = 3

_MAX_PAIRS_COMPARED = 40_000


class _LineEdit(NamedTuple):
    """A range of old lines, and the range of new lines that replaces it. The ends are exclusive."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the hunks that turn the lines `old` into `new`. Edits whose context would touch share a hunk."""
    groups: list[list[_LineEdit]] = []
    for edit in _edits(old, new):
        if groups and edit.old_start - groups[-1][-1].old_end <= 2 * _CONTEXT_LINES:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        first, last = group[0], group[-1]
        lead, tail = min(_CONTEXT_LINES, first.old_start), min(_CONTEXT_LINES, len(old) - last.old_end)
        at, end = first.old_start - lead, last.old_end + tail
        lines = [f"@@ -{_range(at, end)} +{_range(first.new_start - lead, last.new_end + tail)} @@\n"]
        for edit in group:
            lines += (" " + line for line in old[at : edit.old_start])
            lines += ("-" + line for line in old[edit.old_start : edit.old_end])
            lines += ("+" + line for line in new[edit.new_start : edit.new_end])
            at = edit.old_end
        yield "".join(lines) + "".join(" " + line for line in old[at:end])


def _range(start: int, end: int) -> str:
    """Format a range for a hunk's header. Lines count from 1, and an empty range names the line before it."""
    length = end - start
    if length == 0:
        return f"{start},0"
    if length == 1:
        return str(end)
    return f"{start + 1},{length}"


def _edits(old: list[str], new: list[str]) -> Iterator[_LineEdit]:
    """Yield the edits in each gap between anchors, after trimming the equal lines at both ends of the gap."""
    for (i, j), (i_end, j_end) in pairwise([(-1, -1), *_anchors(old, new), (len(old), len(new))]):
        i, j = i + 1, j + 1
        while i < i_end and j < j_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < i_end and j < j_end and old[i_end - 1] == new[j_end - 1]:
            i_end, j_end = i_end - 1, j_end - 1
        if 0 < (i_end - i) * (j_end - j) <= _MAX_PAIRS_COMPARED:
            steps = SequenceMatcher(None, old[i:i_end], new[j:j_end], autojunk=False).get_opcodes()
            yield from (_LineEdit(i + a, i + b, j + c, j + d) for tag, a, b, c, d in steps if tag != "equal")
        elif (i, j) != (i_end, j_end):
            yield _LineEdit(i, i_end, j, j_end)


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the old and new positions of the most unique lines that are in the same order on both sides.

    This is a longest increasing subsequence, found by patience sorting.
    """
    in_old, in_new = Counter(old), Counter(new)
    place = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []
    previous: dict[int, tuple[int, int | None]] = {}
    for i, line in enumerate(old):
        if (j := place.get(line)) is not None:
            length = bisect_left(ends, j)
            previous[j] = (i, ends[length - 1] if length else None)
            ends[length : length + 1] = [j]
    run, last = [], ends[-1] if ends else None
    while last is not None:
        run.append((previous[last][0], last))
        last = previous[last][1]
    return run[::-1]
