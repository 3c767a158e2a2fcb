"""How the files in `scripts/` are started in a guest, and how their answers are read.

The host passes a script's source on the command line, so the scripts are not part of any image and can change freely.
Every answer is untrusted, and is checked and bounded as it is read.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from envbuild_core import guest_layout, limits
from envbuild_core.errors import EnvbuildError, MalformedError
from envbuild_core.parsing.units import format_size
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.content_store import PIECE_BYTES

_ENTRY = re.compile(rb"(([a-zA-Z]) ([0-9]{1,19}) [-0-9. ]{1,120})\0([^\0]*)\0")
_IDENTITY = re.compile(rb". [0-9]+ [0-9]+ ([0-9]+) \S+ ([0-9]+)\.([0-9]{9})")


class TransferError(EnvbuildError):
    """One of envbuild's own commands failed in the guest."""


@dataclass(frozen=True, slots=True)
class ListingEntry:
    """One file, link or folder in the guest's workspace, as `list_files.sh` or `watch.py` reports it."""

    path: str
    kind: str
    """`f` for a file, `l` for a link, `d` for a folder, or another of the letters of `find -printf %y`."""
    size: int
    stamp: bytes
    """Its kind, size, mode, inode, mtime and ctime as text. The stamp changes whenever the file does."""

    @property
    def identity(self) -> tuple[int, int]:
        """The file's inode and its ctime in nanoseconds, by which time it existed. Zeros if the stamp lacks them."""
        match = _IDENTITY.match(self.stamp)
        return (int(match[1]), int(match[2]) * 10**9 + int(match[3])) if match else (0, 0)

    @property
    def is_from_image(self) -> bool:
        """Whether it came with the image, and neither it nor anything inside it has been written since."""
        return 0 < self.identity[1] <= guest_layout.IMAGE_TIME * 10**9


def parse_listing(listing: bytes) -> Iterator[ListingEntry]:
    """Yield the entries of a listing. Raises `MalformedError` for a bad entry or a path outside the workspace."""
    at = 0
    while at < len(listing):
        match = _ENTRY.match(listing, at)
        if not match:
            raise MalformedError("the guest's list of the workspace is malformed")
        path = paths.check_path(os.fsdecode(match[4]), "the guest")
        yield ListingEntry(path, match[2].decode(), int(match[3]), match[1])
        at = match.end()


def read_answer(stream: BinaryIO) -> bytes:
    """Read a script's output to its end. Raises `MalformedError` if it is over the limit for a listing."""
    pieces, size = [], 0
    while piece := stream.read(PIECE_BYTES):
        pieces.append(piece)
        size += len(piece)
        if size > limits.MAX_LISTING_BYTES:
            raise MalformedError(
                f"the guest's list of the workspace is over the limit of {format_size(limits.MAX_LISTING_BYTES)}"
            )
    return b"".join(pieces)


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    """Read `size` bytes, or raise `EOFError` if the stream ends first."""
    data = stream.read(size)
    if len(data) != size:
        raise EOFError
    return data


def nul_terminated(texts: Iterable[str]) -> bytes:
    """Encode paths or other texts as the scripts read them, each followed by a NUL."""
    return b"".join(os.fsencode(text) + b"\0" for text in texts)


def python_command(script: str) -> list[str]:
    """Return the command that runs a Python script, isolated from the workspace's and the image's packages."""
    return [guest_layout.SYSTEM_PYTHON, "-I", "-S", "-c", _script_source(script)]


def shell_command(scripts: Sequence[str], *arguments: str) -> list[str]:
    """Return the command that runs shell scripts one after another. They share `arguments`."""
    return ["/bin/sh", "-c", "".join(map(_script_source, scripts)), "envbuild", *arguments]


def _script_source(name: str) -> str:
    return (Path(__file__).with_name("scripts") / name).read_text()
