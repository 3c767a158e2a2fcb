"""Reads Java archives, and the archives nested in them, as in a web application or a Spring Boot program."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from envbuild_attest.scan.embedded.carried import Carried, UnreadError
from envbuild_attest.scan.embedded.jar_identity import jar_itself, maven_artifact
from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

SIGNATURE = b"PK\x03\x04"
SUFFIXES = (".jar", ".war", ".ear", ".aar", ".hpi", ".jpi", ".nar", ".kar", ".sar")

_MANIFEST = "META-INF/MANIFEST.MF"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError, RuntimeError)
_DAMAGED = "it is or holds a damaged jar"


def jar_packages(file: BinaryIO, size: int, path: str) -> Iterator[Carried]:
    """Yield the Java packages in the zip file at `path`. A zip that is no jar, and holds none, yields nothing."""
    walk = _JarWalk(path, size)
    try:
        yield from walk.packages(file, size, (), limits.MAX_NESTED_JAR_BYTES)
    except OverLimitError:
        raise UnreadError("it holds more than the limits on archives allow") from None
    if walk.problem:
        raise UnreadError(walk.problem)


class _JarWalk:
    """One pass through a file's archives. A nested jar that cannot be read does not hide the ones after it."""

    def __init__(self, path: str, size: int) -> None:
        self._path = path
        self._budget = ScanBudget(size)
        self.problem = ""
        """The first reason why something was not read."""

    def packages(self, file: BinaryIO, size: int, within: tuple[str, ...], room: int) -> Iterator[Carried]:
        """Yield the packages of the archive that the members `within` lead to. `room` is the memory left for more."""
        name = within[-1] if within else self._path
        is_jar = name.lower().endswith(SUFFIXES)
        try:
            archive = zipfile.ZipFile(_IndexBoundedFile(file, size))
        except _ZIP_ERRORS:
            if is_jar:
                self._note(_DAMAGED)
            return
        artifacts, nested, manifest = [], [], b""
        for info in archive.infolist():
            self._budget.charge_member()
            if info.filename.upper() == _MANIFEST:
                manifest = self._read(archive, info, limits.MAX_EMBEDDED_LIST_BYTES)
            elif info.filename.lower().endswith(SUFFIXES) and info.file_size:
                nested.append(info)
            elif info.filename.endswith("/pom.properties") and "META-INF/maven/" in info.filename:
                artifacts.append(maven_artifact(self._read(archive, info, limits.MAX_EMBEDDED_LIST_BYTES)))

        found = [artifact for artifact in artifacts if artifact]
        if is_jar and (itself := jar_itself(name, manifest, found)):
            found.append(itself)
        yield from (package._replace(member="!/".join(within)) for package in found)
        for info in nested:
            inner = (*within, info.filename)
            if len(inner) >= limits.MAX_ARCHIVE_DEPTH or len("!/".join(inner)) > limits.MAX_PATH_BYTES:
                self._note("its jars are nested more deeply than the limit")
            elif data := self._read(archive, info, room):
                yield from self.packages(io.BytesIO(data), len(data), inner, room - len(data))

    def _read(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, limit: int) -> bytes:
        """Return a member's content, or nothing if it cannot be read."""
        if info.file_size > limit:
            self._note("one of its members is over the size limit")
            return b""
        # Java reads only these two methods. With the others, `zipfile` does not bound what one read unpacks to.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            self._note(_DAMAGED)
            return b""
        self._budget.charge_bytes(max(info.file_size, info.compress_size))
        content = io.BytesIO()
        try:
            with archive.open(info) as member:
                while piece := member.read(limits.MIB):
                    content.write(piece)
        except _ZIP_ERRORS:
            self._note(_DAMAGED)
            return b""
        return content.getvalue()

    def _note(self, problem: str) -> None:
        self.problem = self.problem or problem


class _IndexBoundedFile(io.BufferedReader):
    """A file in which any seek succeeds, and which keeps `zipfile` from loading an index of whatever size it claims."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        def read_at(position: int, wanted: int) -> bytes:
            file.seek(position)
            return file.read(wanted)

        super().__init__(Positioned(read_at, size))

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > limits.MAX_ARCHIVE_INDEX_BYTES:
            raise OverLimitError("its index is over the limit")
        return super().read(size)
