"""Runs in the guest. Finds where the content of files that have vanished from their paths is now.

Stdin holds fields that each end with a NUL: the time of the image's files, one for each vanished file, an empty one,
and then the files and folders to search. A vanished file is given as its inode, a time by which it existed, its size,
and its SHA-256 or `-`. For each match, this prints the index of the vanished file, a space, the path and a NUL.
"""

import ctypes
import os
import stat
import struct
import sys

_AT_SYMLINK_NOFOLLOW, _AT_FDCWD, _STATX_BTIME = 0x100, -100, 0x800
_MAX_MATCHES = 8

_libc = ctypes.CDLL(None)


def birth_time(path: bytes) -> int:
    """Return when the file was created, in nanoseconds, or 0 if unknown. It tells a moved file from a reused inode."""
    status = ctypes.create_string_buffer(256)
    failed = _libc.statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status)
    if failed or not struct.unpack_from("I", status)[0] & _STATX_BTIME:
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", status, 80)
    return int(seconds * 10**9 + nanoseconds)


def digest(path: bytes) -> bytes:
    """Return the SHA-256 of a file, in hex."""
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


class MovedFileSearch:
    """The vanished files, indexed by inode and by size and digest."""

    def __init__(self, image_time: int, vanished: list[bytes]) -> None:
        self.image_time = image_time
        self.by_inode: dict[int, list[tuple[int, int]]] = {}
        self.by_size: dict[int, dict[bytes, list[int]]] = {}
        self.matches = [0] * len(vanished)
        for number, fields in enumerate(vanished):
            inode, existed, size, sha256 = fields.split()
            self.by_inode.setdefault(int(inode), []).append((number, int(existed)))
            if sha256 != b"-":
                self.by_size.setdefault(int(size), {}).setdefault(sha256, []).append(number)

    def visit(self, path: bytes) -> list[bytes]:
        """Print the matches of a file, or return the paths in a folder for the caller to visit."""
        status = os.lstat(path)
        if status.st_ctime <= self.image_time:
            return []  # It came with the image, and nothing has been moved or copied into it.
        if stat.S_ISDIR(status.st_mode):
            return [] if path.endswith(b".git/objects") else [path + b"/" + name for name in os.listdir(path)]
        found = [number for number, existed in self.by_inode.get(status.st_ino, ()) if birth_time(path) <= existed]
        same_size = self.by_size.get(status.st_size, {}) if stat.S_ISREG(status.st_mode) else {}
        if any(number not in found for numbers in same_size.values() for number in numbers):
            found += [number for number in same_size.get(digest(path), ()) if number not in found]
        for number in found:
            self.matches[number] += 1
            if self.matches[number] <= _MAX_MATCHES:
                sys.stdout.buffer.write(b"%d %s\0" % (number, path))
        return []


def main() -> None:
    """Read the request, and search each place in it. Paths that cannot be read are skipped."""
    fields, _, places = sys.stdin.buffer.read().partition(b"\0\0")
    image_time, *vanished = fields.split(b"\0")
    search, pending = MovedFileSearch(int(image_time), vanished), places.split(b"\0")[:-1][::-1]
    while pending:
        try:
            pending += search.visit(pending.pop())
        except OSError:
            continue


if __name__ == "__main__":
    main()
