"""Renders changes as a patch that `git apply` accepts, including modes, links and binary files."""

import base64
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace.changes.line_diff import hunks
from envbuild_runtime.workspace.content_store import ContentStore
from envbuild_runtime.workspace.datatypes import ContentSpan, FileChange, FileVersion
from envbuild_runtime.workspace.git.repository import HostRepository

_BINARY_LINE_BYTES = 52
_LENGTH_LETTERS = " ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_EMPTY = ContentSpan(0, 0)


def joined(pieces: Iterable[str]) -> str:
    """Return the pieces of a patch as one text. Raises `EnvbuildError` if it is too large to hold in memory."""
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
    """Return the path from the top of the enclosing repository to `workspace`, or an empty string if there is none.

    `git apply` skips every file of a patch whose paths lack this prefix.
    """
    repository = None if os.path.lexists(workspace / ".git") else HostRepository.around(workspace)
    return workspace.relative_to(repository.top).as_posix() if repository else ""


def render(change: FileChange, content: ContentStore) -> Iterator[str]:
    """Yield the patch for one change. A file that became a link, or the reverse, is a deletion and an addition."""
    old, new = change.old, change.new
    if old and new and old.is_link != new.is_link:
        yield from render(FileChange(change.path, old, None), content)
        yield from render(FileChange(change.path, None, new), content)
        return
    before, after = old.span if old else _EMPTY, new.span if new else _EMPTY
    same_bytes = content.same_bytes(before, after)
    if old and new and same_bytes and _git_mode(old) == _git_mode(new):
        return
    left, right = _quoted("a/" + change.path), _quoted("b/" + change.path)
    yield f"diff --git {left} {right}\n"
    if old and new and _git_mode(old) != _git_mode(new):
        yield f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n"
    elif not (old and new):
        yield f"{'new' if new else 'deleted'} file mode {_git_mode(new or old)}\n"
    if old and new and same_bytes:
        return
    kept_mode = f" {_git_mode(new)}" if _git_mode(old) == _git_mode(new) else ""
    yield f"index {_blob_id(old, content)}..{_blob_id(new, content)}{kept_mode}\n"
    old_lines, new_lines = _text_lines(before, content), _text_lines(after, content)
    if old_lines is None or new_lines is None:
        yield "GIT binary patch\n"
        yield from _binary_literal(after, content)
        yield from _binary_literal(before, content)
    elif not same_bytes:
        end = "\t\n" if " " in change.path else "\n"
        yield f"--- {left + end}" if old else "--- /dev/null\n"
        yield f"+++ {right + end}" if new else "+++ /dev/null\n"
        yield from hunks(old_lines, new_lines)


def _git_mode(version: FileVersion | None) -> str | None:
    if version is None:
        return None
    if version.is_link:
        return "120000"
    return "100755" if version.mode & 0o100 else "100644"


def _quoted(path: str) -> str:
    """Return `path` as git writes it in a patch: in quotes and with octal escapes if it has unusual characters."""
    if path.isprintable() and not {'"', "\\"} & set(path):
        return path
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(path)) + '"'


def _blob_id(version: FileVersion | None, content: ContentStore) -> str:
    if version is None:
        return "0" * 40
    digest = hashlib.sha1(b"blob %d\0" % version.span.size, usedforsecurity=False)
    for piece in content.pieces(version.span):
        digest.update(piece)
    return digest.hexdigest()


def _text_lines(span: ContentSpan, content: ContentStore) -> list[str] | None:
    """Return the lines of a file, or None if it needs a binary patch because it is too large or is not UTF-8 text."""
    if span.size > limits.MAX_TEXT_DIFF_BYTES:
        return None
    try:
        text = content.read(span).decode()
    except UnicodeDecodeError:
        return None
    if "\0" in text or text.count("\n") > limits.MAX_TEXT_DIFF_BYTES // 16:
        return None
    *whole, last = text.split("\n")
    lines = [line + "\n" for line in whole]
    if last:
        lines.append(last + "\n\\ No newline at end of file\n")
    return lines


def _binary_literal(span: ContentSpan, content: ContentStore) -> Iterator[str]:
    """Yield a whole file in git's binary patch format: deflated, then in lines of base 85 that start with a length."""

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
