"""What a wheel or a source distribution says about itself. Archives are read in place, never unpacked or run."""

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

from envbuild_builder.ecosystems.python.declared import Reader, in_section, read_declared
from envbuild_builder.fetch.transfer import Client, MirrorError
from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_core.net.endpoints import Endpoint

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx")
_NOT_BUILT = re.compile(r"(^|/)(tests?|testing|docs?|examples?|benchmarks?)/")
_BROKEN = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
_BLOCK_BYTES = 256 << 10


@dataclass(frozen=True)
class Metadata:
    version: str | None
    requires: tuple[str, ...] | None
    """None when only running the package's code would tell."""
    requires_python: str | None = None
    build_requires: tuple[str, ...] = ()
    compiled: bool = False
    """Whether building it needs a C or C++ compiler."""


def parse_metadata(text: str) -> Metadata:
    fields = HeaderParser().parsestr(text)
    return Metadata(fields["Version"], _requires_dist(fields), fields["Requires-Python"])


def wheel_metadata(file: Path | IO[bytes], what: str) -> str:
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
                    return _text(archive.open(name), what)
    except _BROKEN as error:
        raise MalformedError(f"{what} is not a valid wheel: {error}") from None
    raise MalformedError(f"{what} is not a valid wheel: it has no METADATA")


def sdist_metadata(path: Path, what: str, subdirectory: str = "") -> Metadata:
    with _source_tree(path, what, subdirectory) as (names, read):
        declared, fields = read_declared(read, what), HeaderParser().parsestr(read("PKG-INFO") or "")
        egg = min((name for name in names if re.fullmatch(r"([^/]+/)?[^/]+\.egg-info/PKG-INFO", name)), default=None)
        dynamic = [str(field).lower() for field in fields.get_all("Dynamic", [])]
        binding = str(fields.get("Metadata-Version", "")) >= "2.2" and "requires-dist" not in dynamic
        requires = declared.requires
        if binding or _requires_dist(fields):
            requires = _requires_dist(fields)
        elif egg and (requires is None or read(egg.replace("PKG-INFO", "requires.txt"))):
            requires = _egg_requires(read(egg.replace("PKG-INFO", "requires.txt")) or "")
        compiled = any(name.endswith(_COMPILED) and not _NOT_BUILT.search(name) for name in names)
        compiled |= any(re.match("(?i)cython|cffi|mypy", requirement) for requirement in declared.build_requires)
        version = fields["Version"] or declared.version
        return Metadata(version, requires, fields["Requires-Python"], declared.build_requires, compiled)


class RangesUnsupportedError(Exception):
    """The server sends only whole files."""


class RemoteFile(io.RawIOBase):
    """A file on a server, read by ranges, so that a wheel's metadata costs a request or two."""

    def __init__(self, client: Client, source: Endpoint) -> None:
        self._client, self._source, self._position = client, source, 0
        self._start, self._size, self._block = self._request(f"-{_BLOCK_BYTES}")

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        first = self._position
        end = self._size if size < 0 else min(first + size, self._size)
        if first < end and not self._start <= first < end <= self._start + len(self._block):
            self._start, _, self._block = self._request(
                f"{first}-{min(max(end, first + _BLOCK_BYTES), self._size) - 1}"
            )
        self._position = max(first, end)
        return self._block[first - self._start : self._position - self._start]

    def _request(self, span: str) -> tuple[int, int, bytes]:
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
    """The names of the files below the archive's one folder, and a way to read them."""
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
                return _text(file, what) if file else None

            if not names.keys() & {"pyproject.toml", "setup.py", "setup.cfg"}:
                raise MalformedError(f"{what} has no pyproject.toml or setup.py")
            yield [name for name in names if not name.startswith("../")], read
    except (*_BROKEN, OSError) as error:
        raise MalformedError(f"{what} is not a valid source archive: {error}") from None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def _text(file: IO[bytes], what: str) -> str:
    with file:
        data = file.read(limits.MAX_PACKAGE_METADATA_BYTES + 1)
    if len(data) > limits.MAX_PACKAGE_METADATA_BYTES:
        raise MalformedError(f"the metadata of {what} is over the limit of {limits.MAX_PACKAGE_METADATA_BYTES:,} bytes")
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _requires_dist(fields: Message) -> tuple[str, ...]:
    return tuple(" ".join(str(value).split()) for value in fields.get_all("Requires-Dist", []))


def _egg_requires(text: str) -> tuple[str, ...]:
    section, requires = "", []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.startswith("["):
            section = line[1:-1]
        else:
            requires += in_section(section, [line])
    return tuple(requires)
