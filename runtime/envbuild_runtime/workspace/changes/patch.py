"""Changes as a patch that `git apply` takes, in time that does not depend on what the guest put in its files."""

import base64
import hashlib
import os
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace.content_store import Content, FileChange, Span, Version
from envbuild_runtime.workspace.git.repository import Repository

_CONTEXT = 3
_MOST_PAIRS_COMPARED = 40_000
_BINARY_LINE_BYTES = 52
_LENGTH_LETTERS = " ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_EMPTY = Span(0, 0)

_Edit = tuple[int, int, int, int]
"""Old lines from and to, and the new lines that take their place."""


def joined(pieces: Iterable[str]) -> str:
    """A whole patch as one text, unless it is too large to hold in memory."""
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        size += len(piece)
        if size > limits.MAX_PATCH_BYTES:
            raise EnvbuildError(
                f"the patch is over the limit of {format_size(limits.MAX_PATCH_BYTES)}",
                hint="stream it with `iter_patch()` or `envbuild changes ID --patch`",
            )
    return "".join(kept)


def place_in_repository(workspace: Path) -> str:
    """The path from the top of the repository to `workspace`. Without it, `git apply` would skip every file."""
    repository = None if os.path.lexists(workspace / ".git") else Repository.around(workspace)
    return workspace.relative_to(repository.top).as_posix() if repository else ""


def render(change: FileChange, content: Content) -> Iterator[str]:
    old, new = change.old, change.new
    if old and new and old.is_link != new.is_link:
        yield from render(FileChange(change.path, old, None), content)
        yield from render(FileChange(change.path, None, new), content)
        return
    before, after = old.span if old else _EMPTY, new.span if new else _EMPTY
    same_bytes = content.equal(before, after)
    if old and new and same_bytes and _mode(old) == _mode(new):
        return
    left, right = _quoted("a/" + change.path), _quoted("b/" + change.path)
    yield f"diff --git {left} {right}\n"
    if old and new and _mode(old) != _mode(new):
        yield f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    elif not (old and new):
        yield f"{'new' if new else 'deleted'} file mode {_mode(new or old)}\n"
    if old and new and same_bytes:
        return
    kept_mode = f" {_mode(new)}" if _mode(old) == _mode(new) else ""
    yield f"index {_blob_id(old, content)}..{_blob_id(new, content)}{kept_mode}\n"
    old_lines, new_lines = _lines(before, content), _lines(after, content)
    if old_lines is None or new_lines is None:
        yield "GIT binary patch\n"
        yield from _literal(after, content)
        yield from _literal(before, content)
    elif not same_bytes:
        end = "\t\n" if " " in change.path else "\n"
        yield f"--- {left + end}" if old else "--- /dev/null\n"
        yield f"+++ {right + end}" if new else "+++ /dev/null\n"
        yield from _hunks(old_lines, new_lines)


def _mode(version: Version | None) -> str | None:
    if version is None:
        return None
    return "120000" if version.is_link else "100755" if version.mode & 0o100 else "100644"


def _quoted(path: str) -> str:
    if path.isprintable() and not {'"', "\\"} & set(path):
        return path
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(path)) + '"'


def _blob_id(version: Version | None, content: Content) -> str:
    if version is None:
        return "0" * 40
    digest = hashlib.sha1(b"blob %d\0" % version.span.size, usedforsecurity=False)
    for piece in content.pieces(version.span):
        digest.update(piece)
    return digest.hexdigest()


def _lines(span: Span, content: Content) -> list[str] | None:
    """None for anything but UTF-8 text of a size that people read."""
    if span.size > limits.MAX_TEXT_DIFF_BYTES:
        return None
    try:
        text = content.read(span).decode()
    except UnicodeDecodeError:
        return None
    if "\0" in text or text.count("\n") > limits.MAX_TEXT_DIFF_BYTES // 16:
        return None
    *whole, last = text.split("\n")
    return [line + "\n" for line in whole] + ([last + "\n\\ No newline at end of file\n"] if last else [])


def _literal(span: Span, content: Content) -> Iterator[str]:
    def encoded(data: bytes) -> str:
        rows = (data[at : at + _BINARY_LINE_BYTES] for at in range(0, len(data), _BINARY_LINE_BYTES))
        return "".join(f"{_LENGTH_LETTERS[len(row)]}{base64.b85encode(row, pad=True).decode()}\n" for row in rows)

    yield f"literal {span.size}\n"
    compressor, pending = zlib.compressobj(1), b""
    for piece in content.pieces(span):
        pending += compressor.compress(piece)
        whole = len(pending) - len(pending) % _BINARY_LINE_BYTES
        yield encoded(pending[:whole])
        pending = pending[whole:]
    yield encoded(pending + compressor.flush()) + "\n"


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    groups: list[list[_Edit]] = []
    for edit in _edits(old, new):
        if groups and edit[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        lead, tail = min(_CONTEXT, group[0][0]), min(_CONTEXT, len(old) - group[-1][1])
        at, end = group[0][0] - lead, group[-1][1] + tail
        lines = [f"@@ -{_range(at, end)} +{_range(group[0][2] - lead, group[-1][3] + tail)} @@\n"]
        for old_from, old_to, new_from, new_to in group:
            lines += (" " + line for line in old[at:old_from])
            lines += ("-" + line for line in old[old_from:old_to])
            lines += ("+" + line for line in new[new_from:new_to])
            at = old_to
        yield "".join(lines) + "".join(" " + line for line in old[at:end])


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _edits(old: list[str], new: list[str]) -> Iterator[_Edit]:
    """Lines that each side has once anchor the comparison; `difflib` gets only the small gaps between them."""
    for (i, j), (i_end, j_end) in pairwise([(-1, -1), *_anchors(old, new), (len(old), len(new))]):
        i, j = i + 1, j + 1
        while i < i_end and j < j_end and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < i_end and j < j_end and old[i_end - 1] == new[j_end - 1]:
            i_end, j_end = i_end - 1, j_end - 1
        if 0 < (i_end - i) * (j_end - j) <= _MOST_PAIRS_COMPARED:
            steps = SequenceMatcher(None, old[i:i_end], new[j:j_end], autojunk=False).get_opcodes()
            yield from ((i + a, i + b, j + c, j + d) for tag, a, b, c, d in steps if tag != "equal")
        elif (i, j) != (i_end, j_end):
            yield i, i_end, j, j_end


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest run of such lines that is in the same order on both sides."""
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
