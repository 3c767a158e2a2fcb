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
from envbuild_core.parsing.units import format_size
from envbuild_runtime.agent.machine import Machine
from envbuild_runtime.agent.streams import Reader
from envbuild_runtime.drift import send_files
from envbuild_runtime.errors import GuestError


def guest_time(machine: Machine) -> int:
    """In nanoseconds, on the clock that stamps the guest's files."""
    answer, _ = machine.spawn(["/usr/bin/date", "+%s%N"], env={}, cwd="/").communicate(limit=limits.KIB)
    return int(answer) if answer.strip().isdigit() else 0


class GuestTree:
    """Making one copies the changed files into `spool`, but for workspace files from before the time `copied_in`."""

    def __init__(self, image: FileTree, machine: Machine, spool: BinaryIO, copied_in: int) -> None:
        self._image, self._spool = image, spool
        self._written: dict[str, tuple[TreeEntry, int]] = {}
        paths = machine.changed_paths()
        self.changed = frozenset(paths)
        if not all(map(_is_plain, paths)):
            raise GuestError("the guest listed a changed file whose path is not a plain one")
        script = ["/usr/bin/python3", "-I", "-S", "-c", Path(send_files.__file__).read_text(), str(copied_in)]
        process = machine.spawn(script, env={}, cwd="/", inspect=True, timeout=limits.DRIFT_SECONDS)
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(b"".join(path.encode(errors="surrogateescape") + b"\0" for path in paths))
            for path in paths:
                self._receive(path, process.stdout, machine.resources.disk * limits.DRIFT_BYTES_PER_DISK_BYTE)
        finally:
            process.kill()
        spool.flush()

    def entries(self) -> Iterator[TreeEntry]:
        found = {entry.path: entry for entry in self._image.entries() if entry.path not in self.changed}
        for path, (entry, _) in self._written.items():
            found[path] = entry
            while (path := posixpath.dirname(path)) not in found:
                found[path] = TreeEntry(path, "dir", 0o755, entry.uid, entry.gid, 0)
        return (found[path] for path in sorted(found))

    def open(self, path: str) -> BinaryIO:
        if path not in self._written:
            return self._image.open(path)
        entry, start = self._written[path]
        return io.BufferedReader(Positioned(lambda at, n: os.pread(self._spool.fileno(), n, start + at), entry.size))

    def _receive(self, path: str, source: Reader, budget: int) -> None:
        mode, uid, gid, size = send_files.HEADER.unpack(_exactly(source, send_files.HEADER.size))
        start, bits = self._spool.tell(), mode & 0o7777
        if size > (budget - start if stat.S_ISREG(mode) else limits.MAX_PATH_BYTES):
            raise GuestError(f"the guest's changed files are over the limit of {format_size(budget)}")
        if stat.S_ISREG(mode):
            for done in range(0, size, limits.MIB):
                self._spool.write(_exactly(source, min(size - done, limits.MIB)))
            self._written[path] = TreeEntry(path, "file", bits, uid, gid, size), start
            return
        target = _exactly(source, size).decode(errors="surrogateescape")
        if mode:
            kind: Literal["symlink", "other"] = "symlink" if stat.S_ISLNK(mode) else "other"
            self._written[path] = TreeEntry(path, kind, bits, uid, gid, size, target), start


def _is_plain(path: str) -> bool:
    parts = path.split("/")
    short = len(path) <= limits.MAX_PATH_BYTES
    return short and len(parts) > 1 and not parts[0] and {"", ".", ".."}.isdisjoint(parts[1:])


def _exactly(source: Reader, size: int) -> bytes:
    if len(data := source.read(size)) != size:
        raise GuestError("the guest did not send all of its changed files")
    return data
