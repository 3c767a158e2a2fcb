"""Lists the members of ar and cpio archives. A `.deb` file and a static library are ar archives, and an initrd is cpio.

In both formats each member has a header of text that gives its size, and there is no index. So the list ends at the
first block that is not a header, as it does for any other reader.
"""

import re
from collections.abc import Iterator
from typing import BinaryIO

from envbuild_attest.scan.models.budget import ScanBudget
from envbuild_attest.scan.models.containers.members import ArchiveMember, slice_of

_AR_SIGNATURE = b"!<arch>\n"
_AR_HEADER = re.compile(rb"(?P<name>.{16}).{32}(?=.{10}`\n) *(?P<size>\d{1,10})", re.DOTALL)
_AR_HEADER_BYTES = 60
_AR_BSD_NAME = re.compile(rb"#1/(\d+)")  # The length of a name that is stored in front of the data.

# The two formats of cpio that are in use, with the base of their numbers and the alignment of names and data.
_CPIO_FORMATS = (
    (re.compile(rb"07070[12].{48}(?P<size>[0-9a-fA-F]{8}).{32}(?P<name_size>[0-9a-fA-F]{8}).{8}"), 16, 4),
    (re.compile(rb"070707[0-7]{53}(?P<name_size>[0-7]{6})(?P<size>[0-7]{11})"), 8, 1),
)
_CPIO_HEADER_BYTES = 110
_SHOWN_NAME_BYTES = 256


def is_ar(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is an ar archive."""
    return head.startswith(_AR_SIGNATURE)


def is_cpio(head: bytes) -> bool:
    """Return whether a stream that starts with `head` is a cpio archive."""
    return head.startswith(b"0707") and any(pattern.match(head) for pattern, _, _ in _CPIO_FORMATS)


def ar_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of an ar archive."""
    position = stream.seek(len(_AR_SIGNATURE))
    while header := _AR_HEADER.match(stream.read(_AR_HEADER_BYTES)):
        budget.charge_member()
        start = position + _AR_HEADER_BYTES
        end = start + int(header["size"])
        if long_name := _AR_BSD_NAME.match(header["name"]):
            start += int(long_name[1])
        name = header["name"].rstrip(b"/ ").decode(errors="replace")
        yield ArchiveMember(name, slice_of(stream, start, end - start, budget))
        position = stream.seek(_aligned(end, 2))


def cpio_members(stream: BinaryIO, budget: ScanBudget) -> Iterator[ArchiveMember]:
    """Yield the members of a cpio archive."""
    for pattern, base, alignment in _CPIO_FORMATS:
        position = stream.seek(0)
        while header := pattern.match(stream.read(_CPIO_HEADER_BYTES)):
            budget.charge_member()
            name_size, size = int(header["name_size"], base), int(header["size"], base)
            name_start = stream.seek(position + header.end())
            name = stream.read(min(name_size, _SHOWN_NAME_BYTES)).rstrip(b"\0").decode(errors="replace")
            start = _aligned(name_start + name_size, alignment)
            yield ArchiveMember(name, slice_of(stream, start, size, budget))
            position = stream.seek(_aligned(start + size, alignment))


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment
