"""Print the last part of the root's tar stream: the files and folders, such as models, that are copied in unchanged.

Usage: place.py ATTRIBUTES DEBIAN_STEP SANDBOX_FOLDER…

ATTRIBUTES is the step's JSON file, whose `placements` each have a `source` in the store and a `target` in the image.
DEBIAN_STEP is the output of debian.sh. The sandbox's user owns whatever lands in a SANDBOX_FOLDER.

A symbolic link in a source is copied as a link. A link on the way to a target, such as Debian's /bin, is followed.
"""

import json
import os
import posixpath
import sys
import tarfile
from typing import Any

MAX_LINKS_FOLLOWED = 40
"""The number of links after which a path counts as a loop. Linux has the same limit."""
MOUNT_POINTS = ("/dev", "/proc", "/run", "/sys")


def resolve(path: str, links: dict[str, str]) -> str:
    """Return `path` with every link in it followed, like `realpath`. `links` has each link's destination by path."""
    resolved, remaining = "/", path.split("/")
    followed = 0
    while remaining:
        current = posixpath.normpath(posixpath.join(resolved, remaining.pop(0)))
        if current not in links:
            resolved = current
            continue
        followed += 1
        if followed > MAX_LINKS_FOLLOWED:
            sys.exit(f"envbuild: {path} is behind a loop of links")
        if links[current].startswith("/"):
            resolved = "/"
        remaining = links[current].split("/") + remaining
    return resolved


def within(path: str, folders: tuple[str, ...]) -> bool:
    """Return whether `path` is one of `folders` or is inside one."""
    return (path + "/").startswith(tuple(folder + "/" for folder in folders))


def read_records(path: str) -> list[str]:
    """Return the records of a file in which each ends with NUL."""
    with open(path, errors="surrogateescape", newline="") as file:
        return file.read().split("\0")[:-1]


class PlacementWriter:
    """Writes placements to a tar archive, and keeps track of the links and folders that the root has so far."""

    def __init__(
        self, archive: tarfile.TarFile, debian_step: str, sandbox_folders: tuple[str, ...], guest: dict[str, Any]
    ) -> None:
        self._archive = archive
        self._sandbox_folders = sandbox_folders
        self._guest = guest
        self._links = dict(record.split("\n", 1) for record in read_records(f"{debian_step}/links"))
        self._folders = set(read_records(f"{debian_step}/folders"))

    def place(self, source: str, target: str) -> None:
        """Add the file, link or whole folder `source` to the archive, at the path `target` in the image."""
        if os.path.isdir(source) and not os.path.islink(source):
            self._add_folder(resolve(target, self._links))
            for name in sorted(os.listdir(source)):
                self.place(f"{source}/{name}", f"{target}/{name}")
            return
        parent = resolve(posixpath.dirname(target), self._links)
        self._add_folder(parent)
        path = posixpath.join(parent, posixpath.basename(target))
        entry = self._new_entry(path)
        if resolve(path, self._links) in self._folders:
            sys.exit(f"envbuild: {target} is a folder in the image, so a file cannot go there: add the file's name")
        self._links.pop(path, None)  # a link at the target itself is replaced, not followed
        if os.path.islink(source):
            entry.type, entry.mode = tarfile.SYMTYPE, 0o777
            entry.linkname = self._links[path] = os.readlink(source)
            self._archive.addfile(entry)
            return
        status = os.stat(source)
        entry.size = status.st_size
        entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
        with open(source, "rb") as file:
            self._archive.addfile(entry, file)

    def _add_folder(self, path: str) -> None:
        """Add a folder and its parents, except those that the root already has."""
        if path not in self._folders:
            self._add_folder(posixpath.dirname(path))
            self._folders.add(path)
            entry = self._new_entry(path)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            self._archive.addfile(entry)

    def _new_entry(self, path: str) -> tarfile.TarInfo:
        """Return a tar header for `path`, with its time and owner set. Exit if the path is reserved.

        The spec's targets were checked when it was loaded, but a link can still lead into a reserved folder.
        """
        if within(path, (*MOUNT_POINTS, self._guest["envbuildFiles"])):
            sys.exit(f"envbuild: a file of the spec would land on {path}, which the sandbox reserves")
        entry = tarfile.TarInfo("." + path)
        entry.mtime = int(os.environ["SOURCE_DATE_EPOCH"])
        entry.uid = entry.gid = self._guest["userId"] if within(path, self._sandbox_folders) else self._guest["rootId"]
        return entry


def main() -> None:
    """Write every placement to standard output, followed by tar's end marker."""
    with open(sys.argv[1], "rb") as attributes:
        step = json.load(attributes)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 20) as archive:
        writer = PlacementWriter(archive, sys.argv[2], tuple(sys.argv[3:]), step["guest"])
        for placement in step["placements"]:
            writer.place(placement["source"], placement["target"])


main()
