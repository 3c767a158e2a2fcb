"""Runs in the guest. Sends each file named on stdin: its kind and mode, then its bytes in pieces, then an empty one.

Each name ends with a NUL, and each request with one more. This answers requests until stdin ends.
"""

import os
import stat
import struct
import sys


def send(path: bytes) -> None:
    write = sys.stdout.buffer.write
    try:
        if os.path.islink(path):
            target = os.readlink(path)
            write(struct.pack(">cHI", b"l", 0o777, len(target)) + target + bytes(4))
            return
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        write(struct.pack(">cHI", b"-", 0, 0))
        return
    found = os.fstat(fd)
    is_file = stat.S_ISREG(found.st_mode)
    write(struct.pack(">cH", b"f" if is_file else b"-", found.st_mode & 0o777))
    rest = found.st_size if is_file else 0
    while piece := os.read(fd, min(rest, 1 << 20)) if rest else b"":
        rest -= len(piece)
        write(struct.pack(">I", len(piece)))
        write(piece)
    write(bytes(4))
    os.close(fd)


def main() -> None:
    request = bytearray()
    while piece := os.read(0, 1 << 20):
        request += piece
        if request.endswith(b"\0\0"):
            for name in bytes(request).split(b"\0")[:-2]:
                send(name)
            sys.stdout.buffer.flush()
            request.clear()


if __name__ == "__main__":
    main()
