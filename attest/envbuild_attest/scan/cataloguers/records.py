"""What a cataloguer provides, and helpers for reading the untrusted text with which packages describe themselves."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packageurl import PackageURL

from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import ModelCard, Package, System
from envbuild_core import limits

_STANZA_BREAK = re.compile(r"\r?\n(?:[ \t]*\r?\n)+")
_FIELD = re.compile(r"^([A-Za-z][\w-]*):[ \t]*(.*(?:\n[ \t].*)*+)", re.MULTILINE)
_WORD = re.compile(r"[!-~]{1,256}")


@dataclass(frozen=True)
class FoundPackage:
    """A package that a cataloguer found, with the files that the package's own record lists."""

    package: Package
    files: Mapping[str, str] = field(default_factory=dict)
    """The paths that it claims, each with the hash that it records: `md5:<hex>`, `sha256:<hex>` or empty."""


class Cataloguer(NamedTuple):
    """What the scanner knows about one ecosystem. Every field has a default, and most cataloguers set `packages`."""

    packages: Callable[[TreeIndex, System | None], Iterable[FoundPackage]] = lambda index, system: ()
    """Finds the installed packages, given the tree and its operating system."""
    purl_type: str | None = None
    """The type in the package URLs that it gives, such as `pypi`. A policy may name only these types."""
    system_level: bool = False
    """Whether its packages can hold those of other ecosystems, and are never vendored. They claim their files first."""
    is_repackaged: Callable[[Package], bool] = lambda package: False
    """Says whether one of its packages, found inside a Debian package, is that package and not a vendored copy."""
    generated_files: Callable[[TreeIndex], Iterable[tuple[str, str]]] = lambda index: ()
    """Finds files that no record lists, each with the file that it was made from. It gets that file's owner."""
    model_cards: Callable[[TreeIndex], Mapping[str, ModelCard]] = lambda index: {}
    """Finds model cards, by the file or folder that each describes."""


def fields(text: str) -> list[tuple[str, str]]:
    """Return the `Name: value` fields of mail-style text, with lower-case names. Values keep continuation lines."""
    return [(name.lower(), value.strip()) for name, value in _FIELD.findall(text)]


def stanzas(text: str) -> Iterator[dict[str, str]]:
    """Yield the fields of each paragraph of mail-style text, such as dpkg's status file."""
    return (dict(fields(stanza)) for stanza in _STANZA_BREAK.split(text))


def is_word(value: object) -> bool:
    """Return whether `value` can be a package's name or version: short, printable ASCII without spaces."""
    return isinstance(value, str) and _WORD.fullmatch(value) is not None and bool(value.strip("/"))


def line(value: object) -> str:
    """Return the first line of free text, shortened and made printable. Anything but a string gives an empty one."""
    first = value.strip().partition("\n")[0][: limits.MAX_PACKAGE_TEXT_CHARS] if isinstance(value, str) else ""
    return " ".join("".join(c if c.isprintable() else " " for c in first).split())


def lines(values: Iterable[object]) -> tuple[str, ...]:
    """Return the distinct first lines of `values`, sorted, without empty ones."""
    return tuple(sorted({line(value) for value in values} - {""}))


def purl(kind: str, name: str, version: str, namespace: str | None = None, **qualifiers: str) -> str:
    """Return a package URL in its canonical form. Empty qualifiers are left out."""
    return PackageURL(kind, namespace, name, version, qualifiers).to_string()
