"""Poetry's notation for ranges of versions, such as `^1.2 || ~3.0`, and for dependencies."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild_builder.ecosystems.python.readers.checks import holds_with_extras
from envbuild_builder.ecosystems.python.readers.locked import address, location, repository_address
from envbuild_builder.ecosystems.python.wanted import Need, Wanted
from envbuild_core.platform import PLATFORM

_CLAUSE = re.compile(r"(?:(\^|~=|~|===?|=|!=|<>|<=|>=|<|>)\s*)?([\w*][\w.*+!-]*)")
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


@dataclass(frozen=True)
class PoetryDependency:
    """A dependency whose conditions hold in the guest."""

    need: Need
    optional: bool = False
    """Whether it is installed only for an extra that lists it."""
    source: str | None = None
    """The name of the index that it must come from."""
    folder: Path | None = None
    """The local folder that holds the package, if it comes from one."""


def version_ranges(text: str) -> tuple[str, ...]:
    """Translate a range of versions into standard specifiers, of which a version must satisfy at least one.

    Raises `ValueError` if `text` is not a range.
    """
    try:
        return tuple(map(_all_of, re.split(r"\|\|?", text.strip("() "))))
    except ValueError:
        raise ValueError(f"{text!r} is not a range of versions") from None


def allows_python(text: str, version: str) -> bool:
    """Return whether a range allows a full version of Python. In such a range, `3.11` stands for all of `3.11.*`."""
    ranges = (re.sub(r"(?<![^,])==(\d+(\.\d+)?)(?![^,])", r"==\1.*", each) for each in version_ranges(text))
    return any(version in SpecifierSet(each) for each in ranges)


def dependencies(
    name: str, value: object, extras: Collection[str], file: Path, wanted: Wanted
) -> Iterator[PoetryDependency]:
    """Yield the forms of one dependency that apply to the guest, when the package that has it is given `extras`.

    `value` is a range, a table, or a list of tables with different conditions. Raises `ValueError` if it is not valid.
    """
    for item in value if isinstance(value, list) else [value]:
        entry = {"version": item} if isinstance(item, str) else item
        if not isinstance(entry, dict):
            raise ValueError("it must be a range of versions in quotes, or a table")
        if "python" in entry and not allows_python(str(entry["python"]), wanted.release.python_full):
            continue
        if "platform" in entry and not _allows_guests_platform(str(entry["platform"])):
            continue
        if not entry.get("markers") or holds_with_extras(str(entry["markers"]), extras, f"{file}: {name}", wanted):
            yield _dependency(name, entry, file)


def _dependency(name: str, entry: Mapping[str, Any], file: Path) -> PoetryDependency:
    url, folder, subdirectory = None, None, entry.get("subdirectory")
    local = entry.get("path") or entry.get("file")
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        url = repository_address("git", str(entry["git"]), revision, subdirectory)
    elif local and not str(local).endswith(_ARCHIVES):
        folder = file.parent / str(local)
    elif local or "url" in entry:
        url = address(location(entry.get("url"), local, file), subdirectory)
    ranges = version_ranges(str(entry.get("version", "*")))
    if not isinstance(extras := entry.get("extras", []), list):
        raise ValueError("`extras` must be a list")
    need = Need(
        canonicalize_name(name, validate=True),
        specifier=ranges[0] if len(ranges) == 1 else "",
        extras=tuple(sorted({canonicalize_name(str(extra), validate=True) for extra in extras})),
        url=url,
        ranges=ranges if len(ranges) > 1 else (),
    )
    source = str(entry["source"]).lower() if "source" in entry else None
    return PoetryDependency(need, bool(entry.get("optional")), source, folder)


def _all_of(text: str) -> str:
    """Translate clauses that must all hold, which commas or spaces separate."""
    if _CLAUSE.sub("", text).strip(", \t"):
        raise ValueError(text)
    clauses = [each for operator, version in _CLAUSE.findall(text) for each in _specifiers(operator or "==", version)]
    return str(SpecifierSet(",".join(clauses)))


def _specifiers(operator: str, text: str) -> list[str]:
    """Translate one clause, such as `^` and `1.2`."""
    operator = {"=": "==", "<>": "!="}.get(operator, operator)
    if re.fullmatch(r"v?[*xX](\.[*xX])*", text):
        return []
    if wildcard := re.fullmatch(r"(.*?)(\.[*xX])+", text):
        if operator in ("==", "!="):
            return [f"{operator}{Version(wildcard[1])}.*"]
        text = wildcard[1]
    version = Version(text)
    release = version.release
    if operator == "^":
        # The first number that is not zero stays as it is.
        kept = next((place for place, number in enumerate(release[:3]) if number), min(len(release), 3) - 1)
    elif operator == "~" or (operator == "~=" and len(release) == 1):
        kept = min(len(release), 2) - 1
    else:
        return [f"{operator}{version if operator in ('==', '===', '!=') else version.public}"]
    upper = ".".join(map(str, (*release[:kept], release[kept] + 1)))
    return [f">={version.public}", f"<{version.epoch}!{upper}" if version.epoch else f"<{upper}"]


def _allows_guests_platform(text: str) -> bool:
    """Evaluate a `platform` key, such as `linux`, `!=win32` or `darwin || linux`."""

    def holds(operator: str, name: str) -> bool:
        return name != PLATFORM.os if operator == "!=" else name in (PLATFORM.os, "*")

    alternatives = (re.findall(r"(!=)?\s*([\w*]+)", each) for each in re.split(r"\|\|?", text))
    return any(all(holds(*clause) for clause in clauses) for clauses in alternatives)
