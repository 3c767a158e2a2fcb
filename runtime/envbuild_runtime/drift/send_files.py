"""Runs in the guest. For each NUL-ended path on stdin, prints a header and then the content or the link's target.

Workspace files that are no newer than the time in its argument were copied in, so they are reported as absent.
"""

import os
import stat
import struct
import sys
from typing import BinaryIO

HEADER = struct.Struct("<IIIQ")  # mode, which is 0 for what is absent; user; group; bytes that follow


def send(path: bytes, copied_in: int, out: BinaryIO) -> None:
    content: bytes | BinaryIO = b""
    try:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) or (path.startswith(b"/workspace/") and status.st_ctime_ns <= copied_in):
            raise FileNotFoundError
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            content = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")
    except OSError:
        out.write(HEADER.pack(0, 0, 0, 0))
        return
    if isinstance(content, bytes):
        out.write(HEADER.pack(status.st_mode, status.st_uid, status.st_gid, len(content)) + content)
        return
    out.write(HEADER.pack(status.st_mode, status.st_uid, status.st_gid, left := status.st_size))
    with content:
        while left:
            size = min(left, 1 << 20)
            left -= out.write(content.read(size) or bytes(size))  # a file that shrinks meanwhile is padded


if __name__ == "__main__":
    with open(1, "wb", buffering=1 << 18) as stdout:
        for name in sys.stdin.buffer.read().split(b"\0")[:-1]:
            send(name, int(sys.argv[1]), stdout)
