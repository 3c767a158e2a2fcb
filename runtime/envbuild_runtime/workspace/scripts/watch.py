"""Runs in the guest for as long as it has a workspace. Watches folders with inotify, and reports their changes.

When something has changed, this writes one byte to stderr and waits to be asked, so an idle guest sends nothing. A
request on stdin is any number of commands that each end with a NUL, and then one more NUL. A command is a letter and a
folder: `w` to watch it, `l` to watch and list it, and `g` to watch the refs in a `.git`.

The answer is its length in four bytes, and then entries in the format of list_files.sh. There are two more kinds of
entry: `x` says that a path and everything below it has gone, and `h` says that the refs in a `.git` have changed. If
inotify loses events, this exits, and the host starts it again and lists everything.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import sys

# These values are from <sys/inotify.h>.
MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
OVERFLOW, IS_FOLDER = 0x4000, 0x40000000
ONLY_FOLDERS, NO_FOLLOW, NOT_UNLINKED = 0x1000000, 0x2000000, 0x4000000
ADDED_OR_REMOVED = MOVED_FROM | MOVED_TO | CREATE | DELETE
MASK = MODIFY | ATTRIB | CLOSE_WRITE | ADDED_OR_REMOVED | ONLY_FOLDERS | NO_FOLLOW | NOT_UNLINKED
EVENT = struct.Struct("iIII")
KINDS = {stat.S_IFREG: b"f", stat.S_IFDIR: b"d", stat.S_IFLNK: b"l"}
REFS = (b"HEAD", b"packed-refs", b"refs", b"reftable")

libc = ctypes.CDLL(None, use_errno=True)


class InotifyWatcher:
    """An inotify instance, and the changes that it has seen since the last answer."""

    def __init__(self) -> None:
        self.fd = libc.inotify_init1(os.O_NONBLOCK)
        self.folders: dict[int, bytes] = {}
        """The folder of each watch descriptor."""
        self.repositories: dict[int, bytes] = {}
        """For each watch descriptor on a folder of refs, the `.git` that it belongs to."""
        self.changed: dict[bytes, None] = {}
        """The changed paths, as an ordered set."""
        self.replaced: set[bytes] = set()
        """The folders that were created, deleted or renamed, whose earlier entries the host must forget."""
        self.changed_repositories: set[bytes] = set()
        self.still_open: set[bytes] = set()
        """The files that have been written to and not yet closed."""
        self.answers = 0

    def watch(self, folder: bytes) -> int | None:
        """Watch one folder, and return its watch descriptor, or None if it is no longer a folder."""
        number: int = libc.inotify_add_watch(self.fd, folder or b".", MASK)
        if number >= 0:
            self.folders[number] = folder
            self.repositories.pop(number, None)
            return number
        if ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            sys.exit(f"cannot watch a folder: {os.strerror(ctypes.get_errno())}")
        return None

    def watch_refs(self, folder: bytes, repository: bytes) -> None:
        """Watch `folder`, which is the `.git` `repository` or lies in it, and every folder of refs below it."""
        if (number := self.watch(folder)) is not None:
            self.repositories[number] = repository
            for entry in scan(folder):
                if entry.is_dir(follow_symlinks=False) and (folder != repository or entry.name in REFS):
                    self.watch_refs(entry.path, repository)

    def read_events(self) -> None:
        """Record the events that are waiting, without blocking."""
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
                self.record_event(number, mask, data[at - length : at].rstrip(b"\0"))

    def record_event(self, number: int, mask: int, name: bytes) -> None:
        """Record an event for `name` in the folder whose watch descriptor is `number`."""
        folder = self.folders[number]
        path = folder + b"/" + name if folder else name
        if repository := self.repositories.get(number):
            if (folder != repository or name in REFS) and not name.endswith(b".lock"):
                self.changed_repositories.add(repository)
                if mask & IS_FOLDER:
                    self.watch_refs(path, repository)
            return
        self.changed[path] = None
        if mask & IS_FOLDER and mask & ADDED_OR_REMOVED:
            self.replaced.add(path)
        elif mask & MODIFY:
            self.still_open.add(path)
        elif not mask & ATTRIB:
            self.still_open.discard(path)

    def entry(self, path: bytes) -> bytes:
        """Return the entry for `path` as it is now."""
        try:
            found = os.lstat(path)
        except OSError:
            return b"x 0 0\0%s\0" % path
        kind, mode = KINDS.get(stat.S_IFMT(found.st_mode), b"U"), stat.S_IMODE(found.st_mode)
        times = (*divmod(found.st_mtime_ns, 10**9), *divmod(found.st_ctime_ns, 10**9))
        stamp = b"%s %d %o %d %d.%09d0 %d.%09d0" % (kind, found.st_size, mode, found.st_ino, *times)
        if path in self.still_open:
            # A write through a memory map may change no timestamp. This suffix makes the stamp differ once the file
            # is closed, so that the host fetches it again.
            stamp += b" %d" % self.answers
        return b"%s\0%s\0" % (stamp, path)

    def answer(self, commands: list[bytes]) -> bytes:
        """Carry out `commands`, and return their entries followed by the changes since the last answer."""
        self.answers += 1
        parts = []
        for command in commands:
            letter, folder = command[:1], command[1:]
            if letter == b"g":
                self.watch_refs(folder, folder)
            elif self.watch(folder) is not None and letter == b"l":
                parts += [self.entry(entry.path if folder else entry.name) for entry in scan(folder)]
        self.read_events()
        for path in self.changed:
            if path in self.replaced:
                parts.append(b"x 0 0\0%s\0" % path)
            parts.append(self.entry(path))
        parts += [b"h 0 0\0%s\0" % repository for repository in self.changed_repositories]
        self.changed, self.replaced, self.changed_repositories = {}, set(), set()
        return b"".join(parts)


def scan(folder: bytes) -> "list[os.DirEntry[bytes]]":
    """Return the entries in `folder`, or none if it has gone."""
    try:
        return list(os.scandir(folder or b"."))
    except (FileNotFoundError, NotADirectoryError):
        return []


def main() -> None:
    """Answer requests until stdin ends, and signal on stderr when there are changes to ask for."""
    watcher, request, has_signalled = InotifyWatcher(), b"", False
    while True:
        if 0 in select.select([0] if has_signalled else [0, watcher.fd], [], [])[0]:
            if not (piece := os.read(0, 1 << 20)):
                return
            request += piece
            if request == b"\0" or request.endswith(b"\0\0"):
                answer = watcher.answer([command for command in request.split(b"\0") if command])
                sys.stdout.buffer.write(struct.pack(">I", len(answer)) + answer)
                sys.stdout.buffer.flush()
                request, has_signalled = b"", False
        else:
            watcher.read_events()
            if watcher.changed or watcher.changed_repositories:
                has_signalled = os.write(2, b"\a") > 0


if __name__ == "__main__":
    main()
