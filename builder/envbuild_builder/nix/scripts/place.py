"""Print, as the end of a tar stream, the files and folders that go into the root as they are.

Links in a source stay links. Links that Debian has on the way to a target, such as /bin, are followed.

Usage: place.py ATTRIBUTES DEBIAN_STEP SANDBOX_FOLDER…
"""

import json
import os
import posixpath
import sys
import tarfile

MOST_LINKS = 40
RESERVED = ("/dev", "/proc", "/run", "/sys", "/usr/lib/envbuild")


def resolve(path: str, links: dict[str, str]) -> str:
    done, left = "/", path.split("/")
    followed = 0
    while left:
        step = posixpath.normpath(posixpath.join(done, left.pop(0)))
        if step not in links:
            done = step
        elif (followed := followed + 1) > MOST_LINKS:
            sys.exit(f"envbuild: {path} is behind a loop of links")
        else:
            done = "/" if links[step].startswith("/") else done
            left = links[step].split("/") + left
    return done


def within(path: str, folders: tuple[str, ...]) -> bool:
    return (path + "/").startswith(tuple(folder + "/" for folder in folders))


def records(path: str) -> list[str]:
    with open(path, errors="surrogateescape", newline="") as file:
        return file.read().split("\0")[:-1]


class Stream:
    def __init__(self, archive: tarfile.TarFile, lower: str, owned: tuple[str, ...]) -> None:
        self.archive, self.owned = archive, owned
        self.links = dict(record.split("\n", 1) for record in records(f"{lower}/links"))
        self.folders = set(records(f"{lower}/folders"))

    def place(self, source: str, target: str) -> None:
        if os.path.isdir(source) and not os.path.islink(source):
            self.folder(resolve(target, self.links))
            for name in sorted(os.listdir(source)):
                self.place(f"{source}/{name}", f"{target}/{name}")
            return
        parent = resolve(posixpath.dirname(target), self.links)
        self.folder(parent)
        entry = self.entry(path := posixpath.join(parent, posixpath.basename(target)))
        if resolve(path, self.links) in self.folders:
            sys.exit(f"envbuild: {target} is a folder in the image, so a file cannot go there: add the file's name")
        self.links.pop(path, None)
        if os.path.islink(source):
            entry.type, entry.mode = tarfile.SYMTYPE, 0o777
            entry.linkname = self.links[path] = os.readlink(source)
            self.archive.addfile(entry)
            return
        status = os.stat(source)
        entry.size, entry.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        with open(source, "rb") as file:
            self.archive.addfile(entry, file)

    def folder(self, path: str) -> None:
        if path not in self.folders:
            self.folder(posixpath.dirname(path))
            self.folders.add(path)
            entry = self.entry(path)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            self.archive.addfile(entry)

    def entry(self, path: str) -> tarfile.TarInfo:
        if within(path, RESERVED):
            sys.exit(f"envbuild: a file of the spec would land on {path}, which the sandbox reserves")
        entry = tarfile.TarInfo("." + path)
        entry.mtime = int(os.environ["SOURCE_DATE_EPOCH"])
        entry.uid = entry.gid = 1000 if within(path, self.owned) else 0
        return entry


def main() -> None:
    with open(sys.argv[1], "rb") as attributes:
        placements = json.load(attributes)["placements"]
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 20) as archive:
        stream = Stream(archive, sys.argv[2], tuple(sys.argv[3:]))
        for placement in placements:
            stream.place(placement["source"], placement["target"])


main()
