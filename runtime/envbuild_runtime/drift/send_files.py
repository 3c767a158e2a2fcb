"""Sends the host the files that it asks for. This script runs in the guest, with only the standard library.

Usage: `send_files.py WORKSPACE COPIED_IN`, with the paths on stdin and a NUL after each. For each path, it prints
`HEADER` and then the file's content or the link's target.

Folders and unreadable files are reported as absent. So are files below `WORKSPACE` that have not changed since
`COPIED_IN`, a time in nanoseconds: those came from the host, and are not something that the sandbox installed.
"""

import os
import stat
import struct
import sys
from typing import BinaryIO

HEADER = struct.Struct("<IIIQ")
"""The file's mode, user and group, and the number of bytes that follow. A mode of 0 means that the file is absent."""

_ABSENT = HEADER.pack(0, 0, 0, 0)
_CHUNK_BYTES = 1 << 20


def send(path: bytes, workspace: bytes, copied_in: int, out: BinaryIO) -> None:
    """Write the header and the content of one path to `out`."""
    content: bytes | BinaryIO | None = b""
    try:
        status = os.lstat(path)
        came_from_host = path.startswith(workspace + b"/") and status.st_ctime_ns <= copied_in
        if stat.S_ISDIR(status.st_mode) or came_from_host:
            content = None
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            # The flags matter if the file has just been replaced by a FIFO or a link.
            content = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")
    except OSError:
        content = None
    if content is None:
        out.write(_ABSENT)
        return
    if isinstance(content, bytes):
        out.write(HEADER.pack(status.st_mode, status.st_uid, status.st_gid, len(content)) + content)
        return
    out.write(HEADER.pack(status.st_mode, status.st_uid, status.st_gid, status.st_size))
    left = status.st_size
    with content:
        while left:
            size = min(left, _CHUNK_BYTES)
            # The header has promised the size, so a file that shrinks meanwhile is padded with zeros.
            left -= out.write(content.read(size) or bytes(size))


if __name__ == "__main__":
    with open(1, "wb", buffering=1 << 18) as stdout:
        for name in sys.stdin.buffer.read().split(b"\0")[:-1]:
            send(name, os.fsencode(sys.argv[1]), int(sys.argv[2]), stdout)
