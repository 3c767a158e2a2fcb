"""Runs in the guest for as long as it has a workspace. Watches folders with inotify, and says what changed in them.

When something has changed, this writes one byte to stderr and waits to be asked, so an idle guest sends nothing. A
request on stdin is any number of orders that each end with a NUL, and then one more NUL. An order is a letter and a
folder: `w` to watch it, `l` to watch and list it, and `g` to watch the refs in a `.git`.

The answer is its length and then entries as list_files.sh prints them. The kind `x` says that a path, and all that was below
it, has gone. The kind `h` says that the refs in a `.git` changed. If events were lost, this exits.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import sys

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
OVERFLOW, IS_FOLDER = 0x4000, 0x40000000
ONLY_FOLDERS, NO_FOLLOW, NOT_UNLINKED = 0x1000000, 0x2000000, 0x4000000
NAMING = MOVED_FROM | MOVED_TO | CREATE | DELETE
MASK = MODIFY | ATTRIB | CLOSE_WRITE | NAMING | ONLY_FOLDERS | NO_FOLLOW | NOT_UNLINKED
EVENT = struct.Struct("iIII")
KINDS = {stat.S_IFREG: b"f", stat.S_IFDIR: b"d", stat.S_IFLNK: b"l"}
REFS = (b"HEAD", b"packed-refs", b"refs", b"reftable")

libc = ctypes.CDLL(None, use_errno=True)


class Watcher:
    def __init__(self) -> None:
        self.fd = libc.inotify_init1(os.O_NONBLOCK)
        self.folders: dict[int, bytes] = {}
        self.repositories: dict[int, bytes] = {}
        """For each watched folder of refs, the `.git` that it belongs to."""
        self.changed: dict[bytes, None] = {}
        self.replaced: set[bytes] = set()
        self.histories: set[bytes] = set()
        self.still_open: set[bytes] = set()
        self.answers = 0

    def watch(self, folder: bytes) -> int | None:
        number: int = libc.inotify_add_watch(self.fd, folder or b".", MASK)
        if number >= 0:
            self.folders[number] = folder
            self.repositories.pop(number, None)
            return number
        if ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            sys.exit(f"cannot watch a folder: {os.strerror(ctypes.get_errno())}")
        return None

    def watch_refs(self, folder: bytes, repository: bytes) -> None:
        if (number := self.watch(folder)) is not None:
            self.repositories[number] = repository
            for entry in scan(folder):
                if entry.is_dir(follow_symlinks=False) and (folder != repository or entry.name in REFS):
                    self.watch_refs(entry.path, repository)

    def read_events(self) -> None:
        try:
            data, at = os.read(self.fd, 1 << 23), 0
        except BlockingIOError:
            return
        while at < len(data):
            number, mask, _, length = EVENT.unpack_from(data, at)
            at += EVENT.size + length
            if mask & OVERFLOW:
                sys.exit("too many files changed at once")
            if length and number in self.folders:
                self.note(number, mask, data[at - length : at].rstrip(b"\0"))

    def note(self, number: int, mask: int, name: bytes) -> None:
        folder = self.folders[number]
        path = folder + b"/" + name if folder else name
        if repository := self.repositories.get(number):
            if (folder != repository or name in REFS) and not name.endswith(b".lock"):
                self.histories.add(repository)
                if mask & IS_FOLDER:
                    self.watch_refs(path, repository)
            return
        self.changed[path] = None
        if mask & IS_FOLDER and mask & NAMING:
            self.replaced.add(path)
        elif mask & MODIFY:
            self.still_open.add(path)
        elif not mask & ATTRIB:
            self.still_open.discard(path)

    def entry(self, path: bytes) -> bytes:
        try:
            found = os.lstat(path)
        except OSError:
            return b"x 0 0\0%s\0" % path
        kind, mode = KINDS.get(stat.S_IFMT(found.st_mode), b"U"), stat.S_IMODE(found.st_mode)
        times = (*divmod(found.st_mtime_ns, 10**9), *divmod(found.st_ctime_ns, 10**9))
        stamp = b"%s %d %o %d %d.%09d0 %d.%09d0" % (kind, found.st_size, mode, found.st_ino, *times)
        if path in self.still_open:  # Writes through a memory map change no time, so it is read again once closed.
            stamp += b" %d" % self.answers
        return b"%s\0%s\0" % (stamp, path)

    def answer(self, orders: list[bytes]) -> bytes:
        self.answers += 1
        parts = []
        for order in orders:
            letter, folder = order[:1], order[1:]
            if letter == b"g":
                self.watch_refs(folder, folder)
            elif self.watch(folder) is not None and letter == b"l":
                parts += [self.entry(entry.path if folder else entry.name) for entry in scan(folder)]
        self.read_events()
        for path in self.changed:
            if path in self.replaced:
                parts.append(b"x 0 0\0%s\0" % path)
            parts.append(self.entry(path))
        parts += [b"h 0 0\0%s\0" % repository for repository in self.histories]
        self.changed, self.replaced, self.histories = {}, set(), set()
        return b"".join(parts)


def scan(folder: bytes) -> "list[os.DirEntry[bytes]]":
    try:
        return list(os.scandir(folder or b"."))
    except (FileNotFoundError, NotADirectoryError):
        return []


def main() -> None:
    watcher, request, has_rung = Watcher(), b"", False
    while True:
        if 0 in select.select([0] if has_rung else [0, watcher.fd], [], [])[0]:
            if not (piece := os.read(0, 1 << 20)):
                return
            request += piece
            if request == b"\0" or request.endswith(b"\0\0"):
                answer = watcher.answer([order for order in request.split(b"\0") if order])
                sys.stdout.buffer.write(struct.pack(">I", len(answer)) + answer)
                sys.stdout.buffer.flush()
                request, has_rung = b"", False
        else:
            watcher.read_events()
            if watcher.changed or watcher.histories:
                has_rung = os.write(2, b"\a") > 0


if __name__ == "__main__":
    main()
