"""The image's own files, overlaid with those that the guest says it has written or removed."""

import io
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from envbuild_attest.scan.streams import Positioned
from envbuild_attest.scan.tree import FileTree, TreeEntry
from envbuild_core import limits
from envbuild_core.guest_layout import SYSTEM_PYTHON, WORKSPACE
from envbuild_core.parsing.units import format_size
from envbuild_runtime.agent.machine import Machine
from envbuild_runtime.agent.streams import StreamFromGuest
from envbuild_runtime.drift import send_files
from envbuild_runtime.errors import GuestError


def guest_time(machine: Machine) -> int:
    """Return the time in nanoseconds on the clock that stamps the guest's files, or 0 if the answer is no number."""
    answer, _ = machine.spawn(["/usr/bin/date", "+%s%N"], env={}, cwd="/").communicate(limit=limits.KIB)
    return int(answer) if answer.strip().isdigit() else 0


class GuestTree:
    """A `FileTree` of the guest's files, as they were when the tree was created.

    Creating it copies every changed file out of the guest into `spool`, a temporary file that must stay open while the
    tree is used. All other files are read from `image`. `copied_in` is the `guest_time` at which the workspace had been
    copied in, and workspace files that have not changed since then are left out.
    """

    def __init__(self, image: FileTree, machine: Machine, spool: BinaryIO, copied_in: int) -> None:
        self._image, self._spool = image, spool
        self._written: dict[str, tuple[TreeEntry, int]] = {}
        """The entry of each file that the guest sent, and the offset of its content in the spool."""
        paths = machine.changed_paths()
        self.changed = frozenset(paths)
        """The paths of the files and links that were written or removed since the boot."""
        if not all(map(_is_normal_path, paths)):
            raise GuestError("the guest listed a changed file whose path is too long, or not absolute and normalised")
        source = Path(send_files.__file__).read_text()
        argv = [SYSTEM_PYTHON, "-I", "-S", "-c", source, WORKSPACE, str(copied_in)]
        process = machine.spawn(argv, env={}, cwd="/", inspect=True, timeout=limits.DRIFT_SECONDS)
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"".join(path.encode(errors="surrogateescape") + b"\0" for path in paths))
            for path in paths:
                self._receive(path, process.stdout, machine.grant.disk * limits.DRIFT_BYTES_PER_DISK_BYTE)
        finally:
            process.kill()
        spool.flush()

    def entries(self) -> Iterator[TreeEntry]:
        """Return every entry, sorted by path. The guest reports no folders, so missing parents are made up."""
        found = {entry.path: entry for entry in self._image.entries() if entry.path not in self.changed}
        for path, (entry, _) in self._written.items():
            found[path] = entry
            parent = posixpath.dirname(path)
            while parent not in found:
                found[parent] = TreeEntry(parent, "dir", 0o755, entry.uid, entry.gid, 0)
                parent = posixpath.dirname(parent)
        return (found[path] for path in sorted(found))

    def open(self, path: str) -> BinaryIO:
        """Open a file for reading: the guest's copy if it sent one, and otherwise the image's."""
        if path not in self._written:
            return self._image.open(path)
        entry, start = self._written[path]
        return io.BufferedReader(Positioned(lambda at, n: os.pread(self._spool.fileno(), n, start + at), entry.size))

    def _receive(self, path: str, source: StreamFromGuest, max_spool_bytes: int) -> None:
        """Read what `send_files.py` sent for `path`, and add it to the tree unless the file is absent."""
        mode, uid, gid, size = send_files.HEADER.unpack(_read_exactly(source, send_files.HEADER.size))
        start, permissions = self._spool.tell(), mode & 0o7777
        max_size = max_spool_bytes - start if stat.S_ISREG(mode) else limits.MAX_PATH_BYTES
        if size > max_size:
            raise GuestError(f"the guest's changed files are over the limit of {format_size(max_spool_bytes)}")
        if stat.S_ISREG(mode):
            for done in range(0, size, limits.MIB):
                self._spool.write(_read_exactly(source, min(size - done, limits.MIB)))
            self._written[path] = TreeEntry(path, "file", permissions, uid, gid, size), start
            return
        target = _read_exactly(source, size).decode(errors="surrogateescape")
        if mode:
            kind: Literal["symlink", "other"] = "symlink" if stat.S_ISLNK(mode) else "other"
            self._written[path] = TreeEntry(path, kind, permissions, uid, gid, size, target), start


def _is_normal_path(path: str) -> bool:
    """Return whether `path` is absolute, is within the length limit, and has no empty, `.` or `..` component."""
    if len(path) > limits.MAX_PATH_BYTES or not path.startswith("/"):
        return False
    return all(part not in ("", ".", "..") for part in path.split("/")[1:])


def _read_exactly(source: StreamFromGuest, size: int) -> bytes:
    data = source.read(size)
    if len(data) != size:
        raise GuestError("the guest did not send all of its changed files")
    return data
