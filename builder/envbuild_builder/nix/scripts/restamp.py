"""Rewrite the headers of .pyc files so that they stay valid once their sources have the modification time MTIME.

Usage: restamp.py MTIME FOLDER…

A .pyc file's header identifies its source either by time and size or by hash (PEP 552). The first kind goes stale when
the image fixes every file's time. The second makes each import read and hash the source.

This must work on every version of Python from 3.8.
"""

import os
import sys
from importlib.util import MAGIC_NUMBER, source_from_cache, source_hash

HEADER_BYTES = 16
CHECKED_HASH_FLAGS = b"\3\0\0\0"


def timestamp_header(mtime: int, size: int) -> bytes:
    """Return the header of a .pyc file whose source has this modification time and size."""
    return MAGIC_NUMBER + b"".join((value & 0xFFFFFFFF).to_bytes(4, "little") for value in (0, mtime, size))


def restamp(cache: str, mtime: int) -> None:
    """Rewrite the header of the .pyc file `cache`, unless its source is missing or no longer matches it."""
    try:
        with open(source_from_cache(cache), "rb") as source:
            text = source.read()
            current_mtime = int(os.fstat(source.fileno()).st_mtime)
    except (OSError, ValueError):
        return
    valid_headers = (timestamp_header(current_mtime, len(text)), MAGIC_NUMBER + CHECKED_HASH_FLAGS + source_hash(text))
    with open(cache, "r+b") as file:
        if file.read(HEADER_BYTES) in valid_headers:
            file.seek(0)
            file.write(timestamp_header(mtime, len(text)))


for top in sys.argv[2:]:
    for folder, _, names in os.walk(top):
        if folder.endswith("/__pycache__"):
            for name in names:
                restamp(os.path.join(folder, name), int(sys.argv[1]))
