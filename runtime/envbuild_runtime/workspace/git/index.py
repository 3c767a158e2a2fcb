"""Reads the paths of the tracked files from git's index. The format is described in gitformat-index(5)."""

import os
import struct
from collections.abc import Iterator

from envbuild_core import limits
from envbuild_core.errors import MalformedError


def index_paths(data: bytes, hash_size: int) -> Iterator[str]:
    """Yield the paths in an index of version 2, 3 or 4, whose object ids are `hash_size` bytes long."""
    try:
        signature, version, entries = struct.unpack_from(">4sII", data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        at, name = 12, b""
        for _ in range(entries):
            start = at
            # An entry has 40 bytes of file status, an object id, flags, optional extended flags, and then its path.
            (flags,) = struct.unpack_from(">H", data, at + 40 + hash_size)
            at += 42 + hash_size + (2 if flags & 0x4000 else 0)
            kept = b""
            if version == 4:
                # The path reuses the previous one. A variable-length integer says how many bytes to drop from its end.
                dropped = data[at] & 0x7F
                while data[at] & 0x80 and dropped <= len(name):
                    at += 1
                    dropped = (dropped + 1) << 7 | data[at] & 0x7F
                kept, at = name[: len(name) - dropped], at + 1
            end = data.index(b"\0", at)
            name = kept + data[at:end]
            if len(name) > limits.MAX_PATH_BYTES:
                raise ValueError
            at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8  # Older versions pad to 8 bytes.
            yield os.fsdecode(name)
    except (ValueError, IndexError, struct.error):
        raise MalformedError("its git index is damaged") from None
