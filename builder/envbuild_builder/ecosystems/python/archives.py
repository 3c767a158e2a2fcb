"""Reading the metadata of wheels and source distributions.

The archives are untrusted. They are read in place, and nothing in them is extracted to disk or run. In this module,
`what` is the archive's name for error messages.
"""

import io
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from itertools import islice
from pathlib import Path
from typing import IO

from envbuild_builder.ecosystems.python.readers.declared import Reader, in_section, read_declared
from envbuild_builder.fetch.transfer import Client, MirrorError
from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.net.endpoints import Endpoint

_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx")
_UNBUILT_FOLDERS = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/")
_DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
"""What the standard library raises when it reads a damaged or encrypted archive."""
_BLOCK_BYTES = 256 << 10


@dataclass(frozen=True)
class Metadata:
    """What resolving needs to know about one wheel or source distribution."""

    version: str | None
    requires: tuple[str, ...] | None
    """The package's requirements, or None if they cannot be known without running its code."""
    requires_python: str | None = None
    build_requires: tuple[str, ...] = ()
    compiled: bool = False
    """Whether building it seems to need a C or C++ compiler, judging by its files and build requirements."""


def parse_metadata(text: str) -> Metadata:
    """Parse the text of a wheel's METADATA file."""
    fields = HeaderParser().parsestr(text)
    return Metadata(fields["Version"], _requires_dist(fields), fields["Requires-Python"])


def wheel_metadata(file: Path | IO[bytes], what: str) -> str:
    """Return the text of a wheel's METADATA file. Raises `MalformedError` if the wheel is damaged or has none."""
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                    return _read_member(archive.open(name), what)
    except _DAMAGE_ERRORS as error:
        raise MalformedError(f"{what} is not a valid wheel: {error}") from None
    raise MalformedError(f"{what} is not a valid wheel: it has no METADATA")


def sdist_metadata(path: Path, what: str, subdirectory: str = "") -> Metadata:
    """Return as much of a source distribution's metadata as can be read without building it.

    The requirements come from the first of these that states them: PKG-INFO, setuptools' requires.txt, and the
    project's own pyproject.toml, setup.cfg or setup.py. `subdirectory` is the project's folder inside the archive.
    """
    with _source_tree(path, what, subdirectory) as (names, read):
        declared = read_declared(read, what)
        fields = HeaderParser().parsestr(read("PKG-INFO") or "")
        egg = min((name for name in names if re.fullmatch(r"([^/]+/)?[^/]+\.egg-info/PKG-INFO", name)), default=None)
        requires = declared.requires
        if _has_static_requirements(fields) or _requires_dist(fields):
            requires = _requires_dist(fields)
        elif egg:
            # setuptools writes no requires.txt for a package that requires nothing.
            requires_txt = read(egg.replace("PKG-INFO", "requires.txt")) or ""
            if requires_txt or requires is None:
                requires = _egg_requires(requires_txt)
        compiled = _needs_compiler(names, declared.build_requires)
        version = fields["Version"] or declared.version
        return Metadata(version, requires, fields["Requires-Python"], declared.build_requires, compiled)


def _has_static_requirements(fields: Message) -> bool:
    """Return whether a PKG-INFO promises that a wheel built from it will have the same requirements (PEP 643)."""
    dynamic = [str(field).lower() for field in fields.get_all("Dynamic", [])]
    return str(fields.get("Metadata-Version", "")) >= "2.2" and "requires-dist" not in dynamic


def _needs_compiler(names: list[str], build_requires: tuple[str, ...]) -> bool:
    """Return whether a project has C, C++ or Cython sources to build, or builds with a tool that generates C."""
    if any(name.endswith(_COMPILED_SUFFIXES) and not _UNBUILT_FOLDERS.search(name) for name in names):
        return True
    return any(re.match("(?i)cython|cffi|mypy", requirement) for requirement in build_requires)


class RangesUnsupportedError(Exception):
    """The server did not answer an HTTP range request with a range, so the whole file must be downloaded."""


class RemoteFile(io.RawIOBase):
    """A seekable file on a server, read with HTTP range requests, so that a wheel's metadata costs a request or two.

    It keeps the last block that it fetched. Creating it fetches the end of the file, where a zip file has its
    directory. Creating or reading it can raise `RangesUnsupportedError`.
    """

    def __init__(self, client: Client, source: Endpoint) -> None:
        self._client = client
        self._source = source
        self._position = 0
        self._block_start, self._size, self._block = self._request(f"-{_BLOCK_BYTES}")

    def seekable(self) -> bool:
        """Return True, since any position can be fetched."""
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move to a position, which is clamped at 0, and return it. This makes no request."""
        origins = (0, self._position, self._size)  # for SEEK_SET, SEEK_CUR and SEEK_END
        self._position = max(0, offset + origins[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Read up to `size` bytes, or the rest of the file if `size` is negative."""
        first = self._position
        end = self._size if size < 0 else min(first + size, self._size)
        in_block = self._block_start <= first and end <= self._block_start + len(self._block)
        if first < end and not in_block:
            last = min(max(end, first + _BLOCK_BYTES), self._size) - 1
            self._block_start, _, self._block = self._request(f"{first}-{last}")
        self._position = max(first, end)
        return self._block[first - self._block_start : self._position - self._block_start]

    def _request(self, span: str) -> tuple[int, int, bytes]:
        """Fetch a range, and return its offset, the size of the whole file, and its bytes."""
        try:
            with self._client.open(self._source, {"Range": f"bytes={span}"}) as reply:
                if match := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", "")):
                    return int(match[1]), int(match[2]), reply.body(self._source)
        except MirrorError as failure:
            if failure.transient:
                raise
        raise RangesUnsupportedError


@contextmanager
def _source_tree(path: Path, what: str, subdirectory: str) -> Iterator[tuple[list[str], Reader]]:
    """Open a source archive, and yield the paths of the project's files and a function that reads one.

    Paths are relative to the project: `subdirectory` of the archive's top folder, or of the archive itself if it has no
    single top folder.
    """
    try:
        with zipfile.ZipFile(path) if _is_zip(path) else tarfile.open(path) as archive:
            if isinstance(archive, zipfile.ZipFile):
                listed = [name for name in archive.namelist() if not name.endswith("/")]
            else:
                listed = [each.name for each in islice(archive, limits.MAX_PACKAGE_MEMBERS + 1) if each.isfile()]
            if len(listed) > limits.MAX_PACKAGE_MEMBERS:
                raise MalformedError(f"{what} has more than {limits.MAX_PACKAGE_MEMBERS:,} files")
            tops = {posixpath.normpath(name).partition("/")[0] for name in listed}
            root = posixpath.join(tops.pop() if len(tops) == 1 else "", subdirectory)
            names = {posixpath.relpath("/" + name, "/" + root): name for name in listed}

            def read(name: str) -> str | None:
                if (member := names.get(posixpath.normpath(name))) is None:
                    return None
                file = archive.open(member) if isinstance(archive, zipfile.ZipFile) else archive.extractfile(member)
                return _read_member(file, what) if file else None

            if not names.keys() & {"pyproject.toml", "setup.py", "setup.cfg"}:
                raise MalformedError(f"{what} has no pyproject.toml or setup.py")
            yield [name for name in names if not name.startswith("../")], read
    except (*_DAMAGE_ERRORS, OSError) as error:
        raise MalformedError(f"{what} is not a valid source archive: {error}") from None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _read_member(file: IO[bytes], what: str) -> str:
    """Read and close a text file of an archive, refusing one that is over the limit."""
    with file:
        data = file.read(limits.MAX_PACKAGE_METADATA_BYTES + 1)
    if len(data) > limits.MAX_PACKAGE_METADATA_BYTES:
        raise MalformedError(f"the metadata of {what} is over the limit of {limits.MAX_PACKAGE_METADATA_BYTES:,} bytes")
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _requires_dist(fields: Message) -> tuple[str, ...]:
    return tuple(" ".join(str(value).split()) for value in fields.get_all("Requires-Dist", []))


def _egg_requires(text: str) -> tuple[str, ...]:
    """Parse setuptools' requires.txt, in which a `[section]` line gives the extra or marker of the lines below it."""
    section = ""
    requires: list[str] = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.startswith("["):
            section = line[1:-1]
        else:
            requires += in_section(section, [line])
    return tuple(requires)
