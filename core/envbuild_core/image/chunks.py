"""Hashing files in fixed-size chunks, so that even a single file can be hashed on every core."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

CHUNK_BYTES = 8 << 20
"""The size of a chunk. An image's config records it, so it is part of the image format."""
_READ_BYTES = 256 << 10  # This is small enough to be hashed while it is still in the CPU's cache.


def chunk_hashes(descriptors: Sequence[int]) -> list[tuple[str, ...]]:
    """Return the hex SHA-256 of every chunk of each open file, without changing the files' positions."""
    offsets = [range(0, os.fstat(fd).st_size, CHUNK_BYTES) for fd in descriptors]
    with ThreadPoolExecutor(max_workers=os.cpu_count()) as pool:
        jobs_by_file = []
        for fd, starts in zip(descriptors, offsets, strict=True):
            jobs_by_file.append([pool.submit(_hash_chunk, fd, start) for start in starts])
        return [tuple(job.result() for job in jobs) for jobs in jobs_by_file]


def _hash_chunk(fd: int, offset: int) -> str:
    digest = hashlib.sha256()
    end = offset + CHUNK_BYTES
    while offset < end and (data := os.pread(fd, min(_READ_BYTES, end - offset), offset)):
        digest.update(data)
        offset += len(data)
    return digest.hexdigest()
