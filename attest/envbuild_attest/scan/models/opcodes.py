"""Reads a pickle's opcodes in bounded memory, from the table in `pickletools`.

`pickletools.genops` holds each argument whole, and rejects some that the real unpickler takes, after which a
payload would go unseen. This reader is never stricter than the unpickler.
"""

import codecs
import io
import pickletools
from typing import BinaryIO

from envbuild_core import limits

OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}

_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_LINE_PIECE_BYTES = 1 << 16

Argument = int | str | tuple[str | None, str | None] | None


class Broken(Exception):
    """The unpickler would stop here, having run everything before."""


class OpcodeReader:
    """An argument is None when it is too long to be a name, or of a type that does not matter."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._framed = 0
        self.straddled = False
        """Whether an opcode ran over the end of its frame, which unpicklers do not read alike."""

    def next(self) -> tuple[pickletools.OpcodeInfo, Argument]:
        code = self._stream.read(1)
        opcode = OPCODES.get(code)
        if opcode is None:
            raise Broken("it has an invalid opcode" if code else "it is cut short")
        self._framed -= self._framed > 0
        if opcode.arg is None:
            return opcode, None
        kind, size = opcode.arg.name, opcode.arg.n
        if size >= 0:
            number = int.from_bytes(self.take(size), "little", signed=kind == "int4")
            if opcode.name == "FRAME":
                self.straddled |= self._framed > 0
                self._framed = number
            return opcode, None if kind == "float8" else number
        if kind == "stringnl_noescape_pair":
            return opcode, (_text(self._line(), "utf-8"), _text(self._line(), "utf-8"))
        if size == pickletools.UP_TO_NEWLINE:
            return opcode, _from_line(kind, self._line())
        return opcode, self._counted(kind, int.from_bytes(self.take(_LENGTH_BYTES[size]), "little"))

    def take(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise Broken("it is cut short")
        if self._framed:
            self._consume(size)
        return data

    def skip(self, size: int) -> None:
        if size >= 1 << 60:
            raise Broken("it is cut short")
        if size > 0:
            self._stream.seek(size - 1, io.SEEK_CUR)
            self._consume(size - 1)
            self.take(1)

    def _consume(self, size: int) -> None:
        self.straddled |= 0 < self._framed < size
        self._framed = max(self._framed - size, 0)

    def _counted(self, kind: str, size: int) -> Argument:
        if size > limits.MAX_PICKLE_NAME_BYTES or kind.startswith("byte"):
            self.skip(size)
            return None
        data = self.take(size)
        if kind.startswith("long"):
            return int.from_bytes(data, "little", signed=True) if size <= 8 else None
        return _text(data, "utf-8")

    def _line(self) -> bytes | None:
        first = piece = self._stream.readline(limits.MAX_PICKLE_NAME_BYTES)
        self._consume(len(piece))
        while not piece.endswith(b"\n"):
            if not (piece := self._stream.readline(_LINE_PIECE_BYTES)):
                raise Broken("it is cut short")
            self._consume(len(piece))
        return first[:-1] if first.endswith(b"\n") else None


def _from_line(kind: str, line: bytes | None) -> Argument:
    if line is None:
        return None
    if kind.startswith("decimalnl"):
        digits = line.partition(b"\0")[0].removesuffix(b"L")
        return int(digits) if digits.isdigit() and len(digits) < 19 else None
    if kind == "stringnl":
        if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
            raise Broken("it has a string without quotes")
        return None if b"\\" in line else _text(line[1:-1], "latin-1")
    return _text(line, "raw-unicode-escape") if kind == "unicodestringnl" else None


def _text(data: bytes | None, encoding: str) -> str | None:
    return None if data is None else codecs.decode(data, encoding, "replace")
