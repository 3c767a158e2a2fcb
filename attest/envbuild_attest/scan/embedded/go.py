"""Reads the modules that a Go program was built from, which is what `go version -m` prints.

Since Go 1.13 the linker writes a header of 32 bytes that leads to two strings: Go's version and the list of modules.
Since Go 1.18 the strings follow the header, each after its length. Before that, the header held their addresses.
"""

import re
from collections.abc import Iterator
from typing import Literal

from envbuild_attest.scan.cataloguers.records import is_word, purl
from envbuild_attest.scan.embedded.carried import Carried, UnreadError
from envbuild_attest.scan.embedded.executables import WRITABLE_SEGMENT, Executable
from envbuild_core import limits

_SIGNATURE = b"\xff Go buildinf:"
_HEADER_BYTES = 32
_ALIGNMENT = 16
_SEARCHED_BYTES = 64 << 10
_BIG_ENDIAN, _INLINE = 1, 2
_MARKER_BYTES = 16  # The list of modules lies between two markers.
_RELEASE = re.compile(rb"go(\d{1,4}(?:\.\d{1,4}){0,2}(?:(?:rc|beta)\d{1,4})?)")
_DAMAGED = "its Go build information is damaged"


def find_header(program: Executable) -> int | None:
    """Return the offset of the header in the file, or None if Go did not build this program."""
    section = program.section(b".go.buildinfo", b"__go_buildinfo", WRITABLE_SEGMENT)
    if section is None and program.read(0, 2) == b"MZ":
        section = program.section(b".data")  # On Windows it has no section of its own.
    if section is None:
        return None
    data = program.read(section.offset, min(section.size, _SEARCHED_BYTES))
    starts = (match.start() for match in re.finditer(_SIGNATURE, data))
    return next((section.offset + start for start in starts if (section.address + start) % _ALIGNMENT == 0), None)


def go_modules(program: Executable, header_at: int) -> Iterator[Carried]:
    """Yield the standard library, the program's own module, and each module that it depends on."""
    header = program.read(header_at, _HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise UnreadError(_DAMAGED)
    pointer_bytes, flags = header[14:16]
    if flags & _INLINE:
        version, end = _inline_string(program, header_at + _HEADER_BYTES)
        modules, _ = _inline_string(program, end)
    else:
        order: Literal["big", "little"] = "big" if flags & _BIG_ENDIAN else "little"
        version = _addressed_string(program, header[16 : 16 + pointer_bytes], order)
        modules = _addressed_string(program, header[16 + pointer_bytes : 16 + 2 * pointer_bytes], order)
    if not version:
        raise UnreadError(_DAMAGED)
    release = _RELEASE.search(version)
    yield _module("stdlib", release[1].decode() if release else "")
    yield from _listed_modules(modules[_MARKER_BYTES:-_MARKER_BYTES].decode(errors="replace"))


def _inline_string(program: Executable, offset: int) -> tuple[bytes, int]:
    """Return the string at an offset, whose length comes first as a varint, and the offset of what follows it."""
    size = 0
    for position, byte in enumerate(program.read(offset, 10)):
        size |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            start = offset + position + 1
            data = program.read(start, _bounded(size))
            if len(data) == size:
                return data, start + size
            break
    raise UnreadError(_DAMAGED)


def _addressed_string(program: Executable, pointer: bytes, order: Literal["big", "little"]) -> bytes:
    """Return the string that a pointer leads to. In memory, a Go string is the address of its bytes and a length."""
    width = len(pointer)
    if width not in (4, 8):
        raise UnreadError(_DAMAGED)
    # The pair of an empty string is all zeros, so it is not stored in the file.
    pair = program.read_loaded(int.from_bytes(pointer, order), 2 * width)
    address, size = int.from_bytes(pair[:width], order), int.from_bytes(pair[width:], order)
    data = program.read_loaded(address, _bounded(size))
    if len(data) != size:
        raise UnreadError(_DAMAGED)
    return data


def _bounded(size: int) -> int:
    if size > limits.MAX_EMBEDDED_LIST_BYTES:
        raise UnreadError("its Go build information is over the size limit")
    return size


def _listed_modules(text: str) -> Iterator[Carried]:
    """Yield the modules in the lines of the build information. A line with `=>` replaces the module before it."""
    modules: list[tuple[str, str]] = []
    command, has_main_module = "", False
    for row in text.split("\n"):
        kind, path, version, *_ = *row.split("\t", 3), "", ""
        if kind == "path":
            command = path
        elif kind in ("mod", "dep"):
            modules.append((path, version))
            has_main_module = has_main_module or kind == "mod"
        elif kind == "=>" and modules:
            # A folder on the builder's disk has no version, and its path says nothing about what it held.
            modules[-1] = (path, version) if version.startswith("v") else (modules[-1][0], "")
    if command and not has_main_module:  # Debian builds without modules, and so does Go for its own commands.
        modules.append((command, ""))
    for path, version in modules:
        if not is_word(path):
            raise UnreadError(_DAMAGED)
        if path != "command-line-arguments":
            yield _module(path, version if is_word(version) and version != "(devel)" else "")


def _module(path: str, version: str) -> Carried:
    namespace, _, name = path.strip("/").rpartition("/")
    return Carried("golang", path, version, purl("golang", name, version, namespace))
