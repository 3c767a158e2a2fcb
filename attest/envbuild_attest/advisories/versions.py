"""Encodes versions as byte strings, called keys, that sort in the same order as the versions do in their ecosystem.

This is an order-preserving encoding. The database stores the keys of each affected range, so SQLite can find the ranges
that hold a version with a plain comparison of bytes, and a boot parses no range. Versions that an ecosystem treats as
equal, such as `1.0` and `1.0.0` on PyPI, have the same key.

Each encoding writes the parts of a version from the most significant to the least. Marker bytes say what comes next,
and their values are chosen so that the alternatives sort correctly.

Keys are stored, so a change to any encoding needs a new `storage.FORMAT`.
"""

import re
from collections.abc import Callable

from envbuild_attest.advisories.maven import maven_key

_DEBIAN = re.compile(r"(?:([0-9]+):)?([A-Za-z0-9][A-Za-z0-9.+~:-]*?)(?:-([A-Za-z0-9.+~]+))?")
_DEBIAN_RUNS = re.compile(r"([^0-9]*)([0-9]*)")
_DEBIAN_TILDE, _DEBIAN_END = b"\x01", b"\x02"
_SEMVER = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_SEMVER_NUMBER, _SEMVER_TEXT, _SEMVER_RELEASE = b"\x01", b"\x02", b"\x03"
_GO_TOOLCHAIN = re.compile(r"(?:go)?([0-9]+(?:\.[0-9]+){0,2})(?:(beta|rc)([0-9]+))?(?:[ -]X:.*)?")
_MAX_CHARS = 200  # This keeps the length of any number within one byte, and below the 0xff of `literal_key`.


def version_key(ecosystem: str, version: str) -> bytes | None:
    """Return a version's key, or None if it is not valid in the ecosystem, such as `Debian:13` or `PyPI`."""
    if len(version) > _MAX_CHARS:
        return None
    return _ENCODERS[ecosystem.partition(":")[0]](version)


def literal_key(version: str) -> bytes:
    """Return the key to use for an invalid version.

    It sorts after every valid key. So it matches only a range with no upper end, or a record that lists the same text.
    """
    return b"\xff" + version.encode()


def _number(value: int | str) -> bytes:
    """Encode a number as its count of digits and then the digits, so that 9 sorts before 10."""
    digits = str(value).lstrip("0").encode()
    return bytes([len(digits)]) + digits


def _debian_key(version: str) -> bytes | None:
    """Encode `[epoch:]upstream[-revision]` in dpkg's order, which the manual page deb-version(7) defines."""
    match = _DEBIAN.fullmatch(version)
    if match is None:
        return None
    epoch, upstream, revision = match.groups(default="")
    return _number(epoch) + _debian_part(upstream) + _debian_part(revision)


def _debian_part(text: str) -> bytes:
    """Encode an upstream version or a revision.

    dpkg splits it into alternating runs of non-digits and digits. It compares digits as numbers, and non-digits one
    character at a time in this order: `~`, the end of the run, letters, and then the other characters. So `1~rc1` is
    older than `1`, which is older than `1a`, which is older than `1+b1`.
    """
    # `findall` always ends with an empty match. An empty part gets one empty run, which makes it equal to `0`.
    runs = _DEBIAN_RUNS.findall(text)[:-1] or [("", "")]
    key = b""
    for non_digits, digits in runs:
        key += b"".join(map(_debian_character, non_digits)) + _DEBIAN_END + _number(digits)
    return key + _DEBIAN_END


def _debian_character(character: str) -> bytes:
    if character == "~":
        return _DEBIAN_TILDE
    if character.isalpha():
        return character.encode()
    return bytes([ord(character) + 128])


def _semver_key(version: str) -> bytes | None:
    """Encode `major.minor.patch[-prerelease][+build]` in the order of Semantic Versioning, which ignores the build.

    A pre-release is older than its release. Its identifiers are compared in turn, with numbers before text.
    """
    match = _SEMVER.fullmatch(version)
    if match is None:
        return None
    major, minor, patch, prerelease = match.groups(default="")
    key = _number(major) + _number(minor) + _number(patch)
    if not prerelease:
        return key + _SEMVER_RELEASE
    for identifier in prerelease.split("."):
        if identifier.isdigit():
            key += _SEMVER_NUMBER + _number(identifier)
        else:
            key += _SEMVER_TEXT + identifier.encode() + b"\0"
    return key


def _go_key(version: str) -> bytes | None:
    """Encode a Go module's version, which is semantic, or a toolchain's. OSV writes `go1.21rc2` as `1.21.0-rc.2`."""
    if toolchain := _GO_TOOLCHAIN.fullmatch(version):
        release, phase, number = toolchain.groups()
        version = f"{release}-{phase}.{number}" if phase else release
    return _semver_key(version)


def _pep440_key(version: str) -> bytes | None:
    """Encode a Python version in the order of PEP 440: `1.dev0`, `1a1`, `1b1`, `1rc1`, `1`, `1.post1`, `1.1`.

    A local label such as `+cpu` is left out, because it names a build of the same release.
    """
    from packaging.version import InvalidVersion, Version

    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    numbers = list(parsed.release)
    while numbers and numbers[-1] == 0:
        numbers.pop()
    release = b"".join(b"\x01" + _number(number) for number in numbers) + b"\0"
    if parsed.pre:
        phase, number = parsed.pre
        pre = phase[0].encode() + _number(number)  # The letter is a, b or r.
    elif parsed.dev is not None and parsed.post is None:
        pre = b"\0"  # A development release of a final version comes before all of that version's pre-releases.
    else:
        pre = b"z"
    # A version is newer with `.post` than without it, and older with `.dev` than without it.
    post = b"\0" if parsed.post is None else b"\x01" + _number(parsed.post)
    dev = b"\x01" if parsed.dev is None else b"\0" + _number(parsed.dev)
    return _number(parsed.epoch) + release + pre + post + dev


_ENCODERS: dict[str, Callable[[str], bytes | None]] = {
    "Debian": _debian_key,
    "PyPI": _pep440_key,
    "npm": _semver_key,
    "Go": _go_key,
    "crates.io": _semver_key,
    "Maven": maven_key,
}
ECOSYSTEMS = tuple(_ENCODERS)
"""OSV's names for the ecosystems whose advisories envbuild can match."""
