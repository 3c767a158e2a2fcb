"""Encodes a Maven version as a key (see `versions.py`), in the order of Maven's `ComparableVersion`.

Maven splits a version into parts at each `-`, and wherever letters and digits meet. A part holds numbers that dots
separate, and may start with a qualifier. Zeros at the end of a part do not count, and nor does a qualifier that means
a release. So `1.0.0.Final` equals `1`, and `1.0-rc1` is older than both.

Maven's own comparison is not transitive for a qualifier that follows a dot, as in `1.sp.2`. Here every qualifier starts
a part, as if it followed a hyphen.
"""

import re

_VALID = re.compile(r"[a-z0-9][a-z0-9._+~-]*")
_TOKENS = re.compile(r"([.-]?)([0-9]+|[^0-9.-]+|(?=[.-]))")
_SHORT_FORMS = {"a": "alpha", "b": "beta", "m": "milestone"}
_RELEASE = ("ga", "final", "release")
_BEFORE_RELEASE = {"alpha": b"1", "beta": b"2", "milestone": b"3", "rc": b"4", "cr": b"4", "snapshot": b"5"}
# What can come next in a version, in order from the oldest.
_PRE_RELEASE, _END, _SERVICE_PACK, _OTHER_QUALIFIER, _NEW_PART, _NUMBER = (bytes([n]) for n in range(1, 7))


def maven_key(version: str) -> bytes | None:
    """Return the key of a Maven version, or None if it has characters that no version has."""
    text = version.lower()
    if not _VALID.fullmatch(text):
        return None
    key = b""
    for position, (qualifier, numbers) in enumerate(_parts(text)):
        while numbers and numbers[-1] == 0:
            numbers.pop()
        if qualifier:
            key += _qualifier_key(qualifier)
        elif numbers and position > 0:
            key += _NEW_PART
        for digits in map(str, numbers):
            key += _NUMBER + bytes([len(digits)]) + digits.encode()
    return key + _END


def _parts(text: str) -> list[tuple[str, list[int]]]:
    """Return the qualifier, which may be empty, and the numbers of each part."""
    parts: list[tuple[str, list[int]]] = []
    for token in _TOKENS.finditer(text):
        separator, word = token[1], token[2] or "0"
        if not word.isdigit():
            if text[token.end() : token.end() + 1].isdigit():
                word = _SHORT_FORMS.get(word, word)
            parts.append(("" if word in _RELEASE else word, []))
        elif separator == ".":
            parts[-1][1].append(int(word))
        else:
            parts.append(("", [int(word)]))
    return parts


def _qualifier_key(qualifier: str) -> bytes:
    if qualifier in _BEFORE_RELEASE:
        return _PRE_RELEASE + _BEFORE_RELEASE[qualifier]
    return _SERVICE_PACK if qualifier == "sp" else _OTHER_QUALIFIER + qualifier.encode() + b"\0"
