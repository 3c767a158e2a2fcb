"""Reading pip's requirements files, and single requirements in any form that pip accepts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envbuild_builder.ecosystems.python.project_indexes import PUBLIC, ProjectIndex
from envbuild_builder.ecosystems.python.readers.project import add_project
from envbuild_builder.ecosystems.python.wanted import Wanted, parse_requirement
from envbuild_core import limits
from envbuild_core.digests import digest_file
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact
from envbuild_core.text import read_text

_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[\s=]*(.*)")
_HASH = re.compile(r"\s--hash[\s=]+(\S+)")
_NAMED = re.compile(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(?![0-9])(.*)")
"""Matches `name[extras] @ location`, but not `name@1.0`, which is a mistaken way to give a version."""
_LOCATION = re.compile(r"(?P<place>.*?)(?:\[(?P<extras>[\w\s,.-]*)\])?\s*(?:;\s*(?P<marker>[a-z_(].*['\")]))?")
"""Splits any line into a URL, path or name (`place`), and the extras and marker that may follow it."""
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")
_INDEX_OPTIONS = ("-f", "--find-links", "--no-index", "--trusted-host")
_IGNORED_OPTIONS = ("--pre", "--no-binary", "--only-binary", "--use-feature")
_SILENT_OPTIONS = ("--prefer-binary", "--require-hashes")
"""The options that are ignored without a warning."""


def read_requirements(path: Path, wanted: Wanted, *, constraint: bool = False, parents: tuple[Path, ...] = ()) -> None:
    """Add a requirements file, and the files that it includes with `-r` or `-c`, to `wanted`.

    With `constraint`, its lines are constraints. `parents` are the files through which this one was included.
    """
    if path.resolve() in parents or len(parents) >= limits.MAX_INCLUDE_DEPTH:
        raise InputError(f"{path} includes itself, or is included more than {limits.MAX_INCLUDE_DEPTH} files deep")
    add_lines(read_text(path), path, f"{path}: line", wanted, constraint=constraint, parents=parents)


def add_lines(
    text: str, path: Path, label: str, wanted: Wanted, *, constraint: bool = False, parents: tuple[Path, ...] = ()
) -> None:
    """Add requirements and options that come from the file `path`. An error names a line by `label` and its number."""
    wanted.files.append(path)
    for number, line in _logical_lines(text):
        where = f"{label} {number}"
        match = _OPTION.fullmatch(line)
        option, value = match.groups() if match else (None, line)
        if option in (None, "-e", "--editable"):
            add_line(value, path.parent, where, wanted, constraint=constraint)
        elif option in ("-r", "--requirement", "-c", "--constraint"):
            if "://" in value:
                raise InputError(f"{where} includes {redact(value)}", hint="save that file in the project instead")
            included = Path(os.path.normpath(path.parent / _unquoted(value).replace("\\", "/")))
            is_constraint = option in ("-c", "--constraint")
            read_requirements(included, wanted, constraint=is_constraint, parents=(*parents, path.resolve()))
        elif option in ("-i", "--index-url", "--extra-index-url"):
            if not wanted.earlier_rules:
                _add_index(option, _unquoted(value), path, where, wanted)
        elif option in _INDEX_OPTIONS:
            ignored = f"{option} {redact(value)}".strip()
            wanted.warnings.append(f"{where}: {ignored} is ignored; indexes come from your own pip or uv configuration")
        elif option in _IGNORED_OPTIONS:
            wanted.warnings.append(f"{where}: {option} is ignored")
        elif option not in _SILENT_OPTIONS:
            raise InputError(f"{where}: {option} is not an option of a requirements file")


def add_line(line: str, folder: Path, where: str, wanted: Wanted, *, constraint: bool = False) -> None:
    """Add one requirement to `wanted`. As in pip, it is a name, a URL, or a path relative to `folder`.

    A URL or a local archive is rewritten as `name @ URL`, and a local archive is pinned to its present hash unless the
    line gives one. For a local folder, the dependencies of the project in it are added, and the folder is recorded.
    """
    hashes = [value.lower() for value in _HASH.findall(line)]
    if wrong := [value for value in hashes if not re.fullmatch("sha(256|384|512):[0-9a-f]{64,128}", value)]:
        raise InputError(f"{where}: {wrong[0]!r} is not a hash", hint="write --hash=sha256: and 64 hex digits")
    line = _unquoted(_HASH.sub("", line).strip())
    named = _NAMED.match(line)
    parts = _LOCATION.fullmatch(named[2] if named else line)
    assert parts
    place = parts["place"].strip()
    marker = f" ; {parts['marker']}" if parts["marker"] else ""
    extras = f"[{parts['extras']}]" if parts["extras"] else ""
    if re.match(r"[a-z+]+://", place) and not place.startswith("file:"):
        name = named[1] if named else _name_in(place, where) + extras
        line = f"{name} @ {place}{marker}"
    elif place.startswith((".", "/", "file:")) or place.endswith(_ARCHIVES) or re.fullmatch(r"[\w.-]+/[\w./-]*", place):
        # Parse the extras and the marker first, with any name: a path that the marker excludes need not exist.
        probe = parse_requirement((named[1] if named else "project" + extras) + marker, where)
        if not wanted.applies(probe.marker, where):
            return
        local = _local_path(place, folder, where)
        if local.is_dir():
            wanted.folders.setdefault(local, f"{where} names the local folder {place}")
            add_project(local, probe.extras, wanted)
            return
        wanted.files.append(local)
        hashes = hashes or [digest_file(local)]
        name = named[1] if named else _name_in(local.name, where) + extras
        line = f"{name} @ {local.absolute().as_uri()}"
    wanted.add(line, where, hashes=hashes, constraint=constraint)


def _add_index(option: str, url: str, path: Path, where: str, wanted: Wanted) -> None:
    """Record an index of a requirements file. pip searches all of them together, so they have one rank."""
    if not url:
        raise InputError(f"{where}: {option} has no address", hint="write the index's address after it")
    implicit = [index for index in wanted.indexes if index.url == PUBLIC and index.rank == 0]
    if option != "--extra-index-url":
        wanted.indexes[:] = [index for index in wanted.indexes if index not in implicit]
    elif not any(index.rank == 0 for index in wanted.indexes):
        wanted.indexes.append(ProjectIndex(PUBLIC, path, rank=0))
    wanted.indexes.append(ProjectIndex(url, path, rank=0))


def _local_path(place: str, folder: Path, where: str) -> Path:
    """Return the file or folder that a path or `file:` URL names, relative to `folder` or else to its parent.

    pip resolves a relative path against the folder that it runs in. For a file such as requirements/dev.txt, that is
    usually the parent of the file's own folder.
    """
    relative = unquote(urlsplit(place).path) if place.startswith("file:") else place.partition("#")[0]
    path = Path(os.path.normpath(folder / relative))
    if not path.exists() and (folder.parent / relative).exists():
        path = Path(os.path.normpath(folder.parent / relative))
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{where}: there is no {path}", hint="ask for the package by name and version")
    return path


def _name_in(location: str, where: str) -> str:
    """Return the name of the package at a URL or path, from its `#egg=` fragment or else from its file name."""
    filename = unquote(location.partition("#")[0].partition("?")[0].rpartition("/")[2])
    match = re.search(r"[#&]egg=([\w.-]+)", location)
    if not match and filename.endswith(_ARCHIVES):
        match = re.match(r"([A-Za-z][\w.-]*?)-[0-9]", filename)
    if not match:
        raise InputError(f"{where}: {redact(location)} does not say which package it is", hint="write NAME @ before it")
    return match[1]


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each non-empty line, without comments and with continuation lines joined.

    Text pasted from a web page often has unusual spaces. Zero-width ones are removed, and the rest become plain spaces.
    """
    pending, start = "", 0
    for number, line in enumerate([*re.sub("[\u200b\ufeff]", "", text).split("\n"), ""], start=1):
        line = re.sub(r"(^|\s)#.*", "", re.sub(r"\s", " ", line)).rstrip()
        if not pending:
            start = number
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        if logical := (pending + line).strip():
            yield start, logical
        pending = ""


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
