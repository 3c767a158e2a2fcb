"""Reading the text files that people write, and preparing text for messages."""

import json
from collections.abc import Iterable
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import InputError


def read_text(path: Path) -> str:
    """Return the text of a file that a user wrote, with every line ending turned into a line feed."""
    return with_line_feeds(decode_text(read_bytes(path), path))


def read_bytes(path: Path) -> bytes:
    """Return the bytes of a user's text file, or raise `InputError` if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_TEXT_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limits.MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MAX_TEXT_FILE_BYTES:,} bytes")
    return data


def decode_text(data: bytes, path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. `path` names the file in errors.

    The byte-order mark is dropped, and line endings are left as they are.
    """
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise InputError(
            f"{path}: line {line} is not {error.encoding.upper()} text: {error.reason}", hint="save the file as UTF-8"
        ) from None


def with_line_feeds(text: str) -> str:
    """Return `text` with every CRLF and every lone CR replaced by a line feed."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Return untrusted `text` with control characters escaped, so that it cannot drive a terminal or fake a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """Return a hint that suggests the choice most like `word`, or None if no choice is close."""
    import difflib

    near = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"did you mean `{near[0]}`?" if near else None


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a phrase such as "1 file" or "2,000 files". Pass `plural` if it is not `noun` with an "s"."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"
