"""Text as people save it, and untrusted text on its way to a terminal."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from envbuild_core import limits
from envbuild_core.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """A user's file in UTF-8, UTF-16 or UTF-32, with any byte-order mark dropped and line ends made `\\n`."""
    return with_line_feeds(decode_text(read_bytes(path), path))


def read_bytes(path: Path) -> bytes:
    """The bytes of a text file that a user wrote."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_TEXT_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limits.MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MAX_TEXT_FILE_BYTES:,} bytes")
    return data


def decode_text(data: bytes, path: Path) -> str:
    """The text of the file `path`, without its byte-order mark and with its line ends as they were saved."""
    try:
        return data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text", hint="save the file as UTF-8") from None


def with_line_feeds(text: str) -> str:
    """`text` with Windows's and the old Mac's line ends replaced by line feeds."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8-sig"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal or fake a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """A hint that names the choice nearest to `word`, if one is near."""
    import difflib

    near = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"did you mean `{near[0]}`?" if near else None


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
