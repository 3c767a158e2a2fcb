"""Runs in the guest. Sends the files that are named on stdin, and answers requests until stdin ends.

A request is a list of paths that each end with a NUL, followed by one more NUL. The answer for each path is a byte for
its kind (`f` for a file, `l` for a link, `-` for neither), two bytes for its mode, and its content in pieces. Each
piece starts with its length in four bytes, and an empty piece ends the file. Numbers are big-endian.
"""

import os
import stat
import struct
import sys


def send(path: bytes) -> None:
    """Write the answer for one path. A file that grows meanwhile is cut at the size that it had when it was opened."""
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
    while rest and (piece := os.read(fd, min(rest, 1 << 20))):
        rest -= len(piece)
        write(struct.pack(">I", len(piece)))
        write(piece)
    write(bytes(4))
    os.close(fd)


def main() -> None:
    """Answer requests until stdin ends."""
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
