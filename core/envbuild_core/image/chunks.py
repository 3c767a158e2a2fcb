"""Hashing files in fixed-size chunks, which lets one file use every core."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

CHUNK_BYTES = 8 << 20
_READ_BYTES = 256 << 10  # small enough to be hashed while it is still in the CPU's cache


def chunk_hashes(descriptors: Sequence[int]) -> list[tuple[str, ...]]:
    """For each open file, the hex SHA-256 of each of its chunks. File positions are left alone."""
    offsets = [range(0, os.fstat(fd).st_size, CHUNK_BYTES) for fd in descriptors]
    with ThreadPoolExecutor(max_workers=os.cpu_count()) as pool:
        jobs = [[pool.submit(_hash, fd, at) for at in starts] for fd, starts in zip(descriptors, offsets, strict=True)]
        return [tuple(job.result() for job in file) for file in jobs]


def _hash(fd: int, offset: int) -> str:
    digest = hashlib.sha256()
    end = offset + CHUNK_BYTES
    while offset < end and (data := os.pread(fd, min(_READ_BYTES, end - offset), offset)):
        digest.update(data)
        offset += len(data)
    return digest.hexdigest()
