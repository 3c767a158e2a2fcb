"""Splits a pickle into its instructions, in bounded memory.

A pickle is a program for a small stack machine. Each instruction is a one-byte opcode with at most one argument, and
`pickletools` has a table of them. An argument has a fixed size, or ends at a newline, or starts with its own length.
From protocol 4 on, instructions are grouped into frames: a FRAME opcode gives the number of bytes in the next group.

`pickletools.genops` does the same job, but it is unsafe here. It holds each argument in memory, and an argument can be
gigabytes of weights. It also rejects some arguments that the real unpickler accepts, so a payload placed after one
would go unseen. This reader must never be stricter than the unpickler.
"""

import codecs
import io
import pickletools
import re
from typing import BinaryIO

from envbuild_core import limits

OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
"""The description of each opcode, by its byte."""

# `pickletools` gives a length-prefixed argument one of these negative sizes. The values are the sizes of the prefixes.
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_LINE_PIECE_BYTES = 1 << 16
_NO_NAME = re.compile(rb"\w*[ ({=]")

Argument = int | str | range | tuple[str | None, str | None] | None
"""An opcode's argument. A pair is the module and the name that GLOBAL or INST imports.

A range stands for bytes, and gives their positions in the stream. None stands for a value that cannot affect the
rating, such as a float, or a string too long to be a name.
"""


class BrokenPickleError(Exception):
    """The pickle cannot be followed any further. An unpickler would already have run every earlier instruction.

    The message is stored in inventories as the reason, so do not reword one.
    """


class OpcodeReader:
    """Reads instructions from a stream, starting at its current position."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._frame_left = 0
        self.crossed_frame = False
        """Whether an instruction or a new frame ran over the end of a frame. Unpicklers differ on what that means."""

    def next(self) -> tuple[pickletools.OpcodeInfo, Argument]:
        """Return the next opcode and its argument."""
        code = self._stream.read(1)
        opcode = OPCODES.get(code)
        if opcode is None:
            raise BrokenPickleError("it has an invalid opcode" if code else "it is cut short")
        if self._frame_left > 0:
            self._frame_left -= 1
        if opcode.arg is None:
            return opcode, None
        kind, size = opcode.arg.name, opcode.arg.n
        if size >= 0:
            number = int.from_bytes(self.take(size), "little", signed=kind == "int4")
            if opcode.name == "FRAME":
                if self._frame_left > 0:
                    self.crossed_frame = True
                self._frame_left = number
            return opcode, None if kind == "float8" else number
        if kind == "stringnl_noescape_pair":
            return opcode, (_decode(self._read_module(), "utf-8"), _decode(self._read_line(), "utf-8"))
        if size == pickletools.UP_TO_NEWLINE:
            return opcode, _parse_line(kind, self._read_line())
        return opcode, self._read_sized(kind, int.from_bytes(self.take(_LENGTH_BYTES[size]), "little"))

    def is_at_end(self) -> bool:
        """Return whether nothing is left to read."""
        if not self._stream.read(1):
            return True
        self._stream.seek(-1, io.SEEK_CUR)
        return False

    def take(self, size: int) -> bytes:
        """Read exactly `size` bytes."""
        data = self._stream.read(size)
        if len(data) < size:
            raise BrokenPickleError("it is cut short")
        if self._frame_left:
            self._advance_frame(size)
        return data

    def skip(self, size: int) -> None:
        """Move past exactly `size` bytes without holding them in memory."""
        if size >= 1 << 60:  # No stream is this long, and the offset could overflow in `seek`.
            raise BrokenPickleError("it is cut short")
        if size > 0:
            # A seek past the end succeeds, so read the last byte to prove that it exists.
            self._stream.seek(size - 1, io.SEEK_CUR)
            self._advance_frame(size - 1)
            self.take(1)

    def _advance_frame(self, size: int) -> None:
        if 0 < self._frame_left < size:
            self.crossed_frame = True
        self._frame_left = max(self._frame_left - size, 0)

    def _read_sized(self, kind: str, size: int) -> Argument:
        """Read the body of a length-prefixed argument: bytes, a long integer or a string."""
        if kind.startswith("bytes"):
            start = self._stream.tell()
            self.skip(size)
            return range(start, start + size)
        if size > limits.MAX_PICKLE_NAME_BYTES or kind.startswith("bytearray"):
            self.skip(size)
            return None
        data = self.take(size)
        if kind.startswith("long"):
            return int.from_bytes(data, "little", signed=True) if size <= 8 else None
        return _decode(data, "utf-8")

    def _read_module(self) -> bytes | None:
        """Read the line that names a module. Return None if it is too long, unless its start shows that it is no name.

        A minified script that starts with `const` or `class` reads as an import, and has such a line.
        """
        start = self._read_line_start()
        if start.endswith(b"\n"):
            return start[:-1]
        no_name = _NO_NAME.match(start)
        return no_name[0] if no_name else None

    def _read_line(self) -> bytes | None:
        """Read through the next newline. Return the line without it, or None if the line is too long to be a name."""
        start = self._read_line_start()
        return start[:-1] if start.endswith(b"\n") else None

    def _read_line_start(self) -> bytes:
        """Read through the next newline, and return as much of the line as a name can take."""
        first = piece = self._stream.readline(limits.MAX_PICKLE_NAME_BYTES)
        self._advance_frame(len(piece))
        while not piece.endswith(b"\n"):
            piece = self._stream.readline(_LINE_PIECE_BYTES)
            if not piece:
                raise BrokenPickleError("it is cut short")
            self._advance_frame(len(piece))
        return first


def _parse_line(kind: str, line: bytes | None) -> Argument:
    """Parse an argument of protocol 0, which is a line of text. Return None unless its value is certain."""
    if line is None:
        return None
    if kind.startswith("decimalnl"):
        # The unpickler is written in C and stops at a zero byte. Python 2 wrote an L after a long integer.
        digits = line.partition(b"\0")[0].removesuffix(b"L")
        return int(digits) if digits.isdigit() and len(digits) < 19 else None
    if kind == "stringnl":
        if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
            raise BrokenPickleError("it has a string without quotes")
        return None if b"\\" in line else _decode(line[1:-1], "latin-1")
    if kind == "unicodestringnl":
        return _decode(line, "raw-unicode-escape")
    return None


def _decode(data: bytes | None, encoding: str) -> str | None:
    return None if data is None else codecs.decode(data, encoding, "replace")
