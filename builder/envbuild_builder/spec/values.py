"""Checks for the kinds of text that several keys of a spec take.

Each check returns the text in its normal form or raises `InputError`. The key that calls it adds the file and the key's
name to the error.
"""

import posixpath
from collections.abc import Iterable

from envbuild_core.errors import InputError
from envbuild_core.guest_layout import HOME, RESERVED_PATHS


def any_text(text: str) -> str:
    """Accept any text that a program can be given as an argument or a variable."""
    if "\0" in text:
        raise InputError("it holds a NUL character")
    return text


def one_line(text: str) -> str:
    """Accept one line that is not empty and has no control characters, and strip it."""
    line = text.strip()
    if not line or any(character < " " or character == "\x7f" for character in line):
        raise InputError(f"{text!r} must be one line of text")
    return line


def local_path(text: str) -> str:
    """Accept a path relative to the spec's folder. It may lead out of that folder."""
    if not text or text.startswith(("/", "~/")) or any(character < " " for character in text):
        raise InputError(f"{text!r} is not a path relative to the spec")
    return posixpath.normpath(text)


def image_path(text: str) -> str:
    """Accept an absolute path in the image that is outside the folders that the sandbox reserves."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if not text.startswith("/") or not parts or ".." in parts or any(character < " " for character in text):
        raise InputError(f"{text!r} is not a path in the image", hint='write an absolute path, such as "/opt/app"')
    path = "/" + "/".join(parts)
    for reserved in RESERVED_PATHS:
        if (path + "/").startswith(reserved + "/"):
            raise InputError(f"the sandbox reserves {reserved}", hint=f"choose a path under /opt or {HOME}")
    return path


def sorted_set(values: Iterable[str]) -> tuple[str, ...]:
    """Sort a list and drop its repeats, so that reordering it in the spec does not make the lock stale."""
    return tuple(sorted(set(values)))
