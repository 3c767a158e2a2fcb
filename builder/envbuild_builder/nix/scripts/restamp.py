"""Make bytecode valid for sources whose time will be MTIME, so that an import need not read and hash the source.

Usage: restamp.py MTIME FOLDER…
"""

import os
import sys
from importlib.util import MAGIC_NUMBER, source_from_cache, source_hash


def stamp(mtime: int, size: int) -> bytes:
    return MAGIC_NUMBER + b"".join((value & 0xFFFFFFFF).to_bytes(4, "little") for value in (0, mtime, size))


def restamp(cache: str, mtime: int) -> None:
    try:
        with open(source_from_cache(cache), "rb") as source:
            text, written = source.read(), int(os.fstat(source.fileno()).st_mtime)
    except (OSError, ValueError):
        return
    with open(cache, "r+b") as file:
        if file.read(16) in (stamp(written, len(text)), MAGIC_NUMBER + b"\3\0\0\0" + source_hash(text)):
            file.seek(0)
            file.write(stamp(mtime, len(text)))


for top in sys.argv[2:]:
    for folder, _, names in os.walk(top):
        if folder.endswith("/__pycache__"):
            for name in names:
                restamp(os.path.join(folder, name), int(sys.argv[1]))
