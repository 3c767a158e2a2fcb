"""Runs in the guest. Prints each file or link that was written or removed since boot, with a NUL after it."""

import os
import stat
import sys

IMAGE, WRITTEN = b"/run/envbuild/image", b"/run/envbuild/disk/upper"
MOUNTS = (b"/dev", b"/proc", b"/run", b"/sys")
INODE = (1 << 56) - 1  # the overlay keeps a layer's number in the bits above


def entries(folder: bytes) -> dict[bytes, os.stat_result]:
    found = {}
    try:
        names = os.listdir(folder or b"/")
    except OSError:
        names = []
    for name in names:
        try:
            found[name] = os.lstat(folder + b"/" + name)
        except OSError:
            continue
    return found


def is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def main() -> None:
    pending = [(b"", True, True)]
    while pending:
        folder, was_folder, still_folder = pending.pop()
        before = entries(IMAGE + folder) if was_folder else {}
        now, written = (entries(folder), entries(WRITTEN + folder)) if still_folder else ({}, {})
        for name in before.keys() | now.keys():
            path, old, new = folder + b"/" + name, before.get(name), now.get(name)
            # What lies below a renamed folder is not in the writable layer, but its inode gives it away.
            if path in MOUNTS or (old and new and name not in written and old.st_ino == new.st_ino & INODE):
                continue
            if is_folder(old) or is_folder(new):
                pending.append((path, is_folder(old), is_folder(new)))
            if (old and not is_folder(old)) or (new and not is_folder(new)):
                sys.stdout.buffer.write(path + b"\0")


if __name__ == "__main__":
    main()
