"""What the cataloguers share: their result, and the reading of the text that packages describe themselves with."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from packageurl import PackageURL

from envbuild_attest.scan.inventory import Package
from envbuild_core import limits

_STANZA_BREAK = re.compile(r"\r?\n(?:[ \t]*\r?\n)+")
_FIELD = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*(?:\n[ \t].*)*+)", re.MULTILINE)
_WORD = re.compile(r"[!-~]{1,256}")


@dataclass(frozen=True)
class Found:
    package: Package
    files: Mapping[str, str] = field(default_factory=dict)
    """The paths that it owns, each with the hash that it records: `md5:<hex>`, `sha256:<hex>` or nothing."""


def fields(text: str) -> list[tuple[str, str]]:
    """The `Name: value` fields of mail-style text, with lower-case names. A value keeps its continuation lines."""
    return [(name.lower(), value.strip()) for name, value in _FIELD.findall(text)]


def stanzas(text: str) -> Iterator[dict[str, str]]:
    return (dict(fields(stanza)) for stanza in _STANZA_BREAK.split(text))


def is_word(value: object) -> bool:
    """Whether this can be a package's name or version."""
    return isinstance(value, str) and _WORD.fullmatch(value) is not None and bool(value.strip("/"))


def line(value: object) -> str:
    """The first line of some free text, short and printable. Nothing, for any other value."""
    first = value.strip().partition("\n")[0][: limits.MAX_PACKAGE_TEXT_CHARS] if isinstance(value, str) else ""
    return " ".join("".join(c if c.isprintable() else " " for c in first).split())


def lines(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted({line(value) for value in values} - {""}))


def purl(kind: str, name: str, version: str, namespace: str | None = None, **qualifiers: str) -> str:
    return PackageURL(kind, namespace, name, version, qualifiers).to_string()
