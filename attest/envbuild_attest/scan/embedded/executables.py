"""Finds the sections of a program or a shared library, in the formats of Linux (ELF), Windows (PE) and macOS (Mach-O).

Only the tables of sections are read, which takes a few small reads however large the file is.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envbuild_core import limits

_ELF, _PE, _MACH_O = b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe"
SIGNATURES = (_ELF, _PE, _MACH_O)
WRITABLE_SEGMENT = b"<writable>"
"""The name that stands for the writable data of an ELF file whose table of sections was stripped."""

_NAME_BYTES = 32
_ELF_NO_CONTENT, _ELF_LOAD, _ELF_WRITABLE = 8, 1, 2
_MACH_O_SEGMENT = 0x19


class ProgramSection(NamedTuple):
    """A named range of a program's file, and the address at which it is loaded."""

    name: bytes
    address: int
    offset: int
    size: int


class Executable:
    """A seekable file of `size` bytes that starts with one of `SIGNATURES`. If its headers are damaged, it is empty."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        head = self.read(0, 64)
        try:
            if head.startswith(_ELF):
                self.sections = list(self._elf_sections(head))
            elif head.startswith(_PE):
                self.sections = list(self._pe_sections(head))
            else:
                self.sections = list(self._mach_o_sections(head))
        except struct.error:
            self.sections = []

    def section(self, *names: bytes) -> ProgramSection | None:
        """Return the first section that has one of these names."""
        return next((section for section in self.sections if section.name in names), None)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from an offset in the file, or fewer at its end."""
        if offset >= self._size:
            return b""
        self._file.seek(offset)
        return self._file.read(min(size, self._size - offset))

    def read_loaded(self, address: int, size: int) -> bytes:
        """Return the `size` bytes that the running program has at an address, or nothing if no section holds them."""
        for section in self.sections:
            if section.address and section.address <= address <= section.address + section.size - size:
                return self.read(section.offset + address - section.address, size)
        return b""

    def _table(self, layout: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        """Yield the rows of a table of numbers. No format's count has more than 16 bits."""
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout)))

    def _elf_sections(self, head: bytes) -> Iterator[ProgramSection]:
        is_wide, order = head[4:5] == b"\2", ">" if head[5:6] == b"\2" else "<"
        header = "32xQQ8xH2xHH" if is_wide else "28xII8xH2xHH"
        segments_at, sections_at, segments, sections, names_index = struct.unpack_from(order + header, head)
        rows = list(self._table(order + ("II8xQQQ24x" if is_wide else "II4xIII16x"), sections_at, sections))
        if names_index < len(rows):
            *_, names_at, names_size = rows[names_index]
            names = self.read(names_at, min(names_size, limits.MAX_PROGRAM_TABLE_BYTES))
            for name_at, kind, address, offset, size in rows:
                if kind != _ELF_NO_CONTENT:
                    yield ProgramSection(_name(names[name_at : name_at + _NAME_BYTES]), address, offset, size)
            return
        for row in self._table(order + ("IIQQ8xQ16x" if is_wide else "III4xI4xI4x"), segments_at, segments):
            if is_wide:
                kind, flags, offset, address, size = row
            else:
                kind, offset, address, size, flags = row
            if kind == _ELF_LOAD:
                yield ProgramSection(WRITABLE_SEGMENT if flags & _ELF_WRITABLE else b"", address, offset, size)

    def _pe_sections(self, head: bytes) -> Iterator[ProgramSection]:
        (start,) = struct.unpack_from("<I", head, 60)
        header = self.read(start, 56)
        signature, count, optional_size, kind = struct.unpack_from("<4s2xH12xH2xH", header)
        if signature != b"PE\0\0":
            return
        (base,) = struct.unpack_from("<48xQ" if kind == 0x20B else "<52xI", header)
        table = self.read(start + 24 + optional_size, count * 40)
        for name, address, size, offset in struct.iter_unpack("<8s4xIII16x", table):
            yield ProgramSection(_name(name), base + address, offset, size)

    def _mach_o_sections(self, head: bytes) -> Iterator[ProgramSection]:
        (commands_size,) = struct.unpack_from("<I", head, 20)
        commands = self.read(32, min(commands_size, limits.MAX_PROGRAM_TABLE_BYTES))
        start = 0
        while start < len(commands):
            kind, length = struct.unpack_from("<II", commands, start)
            if length < 8:
                return
            if kind == _MACH_O_SEGMENT:
                table = commands[start + 72 : start + length]
                for name, address, size, offset in struct.iter_unpack("<16s16xQQI28x", table):
                    yield ProgramSection(_name(name), address, offset, size)
            start += length


def _name(padded: bytes) -> bytes:
    return padded.partition(b"\0")[0]
