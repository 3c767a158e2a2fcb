"""Each ecosystem's version order, as byte strings that sort the same way.

The database stores these keys, so that SQLite finds the ranges that hold a version with no parsing at boot.
A change to any key needs a new database format.
"""

import re
from collections.abc import Callable

_DEBIAN = re.compile(r"(?:([0-9]+):)?([A-Za-z0-9][A-Za-z0-9.+~:-]*?)(?:-([A-Za-z0-9.+~]+))?")
_DEBIAN_RUN = re.compile(r"([^0-9]*)([0-9]*)")
_SEMVER = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_MAX_CHARS = 200


def version_key(ecosystem: str, version: str) -> bytes | None:
    """None for a version that is not valid in the ecosystem, which is `Debian:<release>`, `PyPI` or `npm`."""
    return _KEYS[ecosystem.partition(":")[0]](version) if len(version) <= _MAX_CHARS else None


def literal_key(version: str) -> bytes:
    """The key of an invalid version. It sorts after all valid ones, so only a range without an end holds it."""
    return b"\xff" + version.encode()


def _number(value: int | str) -> bytes:
    digits = str(value).lstrip("0").encode()
    return bytes([len(digits)]) + digits


def _debian(version: str) -> bytes | None:
    match = _DEBIAN.fullmatch(version)
    return match and _number(match[1] or 0) + _debian_part(match[2]) + _debian_part(match[3] or "")


def _debian_part(text: str) -> bytes:
    """Runs of other characters and of digits take turns. `~` sorts before the end, and letters before the rest."""
    runs = _DEBIAN_RUN.findall(text)[:-1] or [("", "")]
    key = b""
    for letters, digits in runs:
        key += bytes(1 if c == "~" else ord(c) if c.isalpha() else ord(c) + 128 for c in letters)
        key += b"\x02" + _number(digits)
    return key + b"\x02"


def _semver(version: str) -> bytes | None:
    if not (match := _SEMVER.fullmatch(version)):
        return None
    release = b"".join(_number(part or 0) for part in match.groups()[:3])
    if not match[4]:
        return release + b"\x03"
    return release + b"".join(
        b"\x01" + _number(part) if part.isdigit() else b"\x02" + part.encode() + b"\0" for part in match[4].split(".")
    )


def _python(version: str) -> bytes | None:
    """A local label such as `+cpu` is left out: it names a build of the same release."""
    from packaging.version import InvalidVersion, Version

    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    release = list(parsed.release)
    while release and not release[-1]:
        release.pop()
    if parsed.pre:
        pre = parsed.pre[0][0].encode() + _number(parsed.pre[1])
    else:
        pre = b"\0" if parsed.dev is not None and parsed.post is None else b"z"
    post = b"\0" if parsed.post is None else b"\x01" + _number(parsed.post)
    dev = b"\x01" if parsed.dev is None else b"\0" + _number(parsed.dev)
    return _number(parsed.epoch) + b"".join(b"\x01" + _number(part) for part in release) + b"\0" + pre + post + dev


_KEYS: dict[str, Callable[[str], bytes | None]] = {"Debian": _debian, "PyPI": _python, "npm": _semver}
ECOSYSTEMS = tuple(_KEYS)
