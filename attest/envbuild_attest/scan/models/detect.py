"""Finds the model in one file, looking into archives and compressed streams.

One file can be valid in two formats, and the program that loads it picks. So every stream is tried as a pickle,
whatever else it is.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models import archives, compression, formats
from envbuild_attest.scan.models.pickles import FIRST_OPCODES, examine_pickle
from envbuild_attest.scan.models.sighting import Budget, OverLimit, Sighting, combine, incomplete
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

_SPOOL_BYTES = 4 << 20
_TAR_SUFFIXES = {"gzip": "gz", "zstd": "zst"}
_PROTOCOL = re.compile(r"\bpickle-\d")
_TORCH_PICKLE = re.compile(r"[^/]*/data\.pkl")


def detect(file: BinaryIO, size: int) -> Sighting | None:
    """None for a file that holds neither a model nor a pickle."""
    if not isinstance(file, io.BytesIO):
        file = _bounded(file, size)
    return _examine(file, Budget(size), 0)


def _bounded(file: BinaryIO, size: int) -> BinaryIO:
    """A real file refuses to seek far past its end, as a length in damaged data may ask."""

    def read_at(position: int, wanted: int) -> bytes:
        file.seek(position)
        return file.read(wanted)

    return io.BufferedReader(Positioned(read_at, size))


def _examine(stream: BinaryIO, budget: Budget, depth: int) -> Sighting | None:
    sighting, kind = None, "data"
    try:
        head = stream.read(archives.HEAD_BYTES)
        if head.startswith(FIRST_OPCODES):
            stream.seek(0)
            sighting = examine_pickle(stream, budget)
        packed = compression.SIGNATURE.match(head)
        containers = {"zip": archives.is_zip(head), "tar": archives.is_tar(head), "compressed": packed}
        for kind in filter(containers.get, containers):
            if depth >= limits.MAX_ARCHIVE_DEPTH:
                raise OverLimit(f"it is nested over {limits.MAX_ARCHIVE_DEPTH} deep")
            if packed and kind == "compressed":
                sighting = combine(sighting, _compressed(stream, packed, budget, depth + 1))
            else:
                sighting = combine(sighting, _archive(kind, stream, budget, depth + 1))
        return combine(sighting, formats.examine_plain(head, stream, budget))
    except OverLimit as error:
        return combine(sighting, incomplete(kind, error))


def _compressed(stream: BinaryIO, signature: re.Match[bytes], budget: Budget, depth: int) -> Sighting | None:
    codec, start = str(signature.lastgroup), 0
    if codec == "zfile":
        codec, start = "zlib", signature.end()
    inner = _examine(compression.inflate(stream, codec, budget, start), budget, depth)
    if inner is None:
        return None
    outer, slash, rest = _nested(inner.format).partition("/")
    outer += f".{_TAR_SUFFIXES.get(codec, codec)}" if outer == "tar" else f"+{codec}"
    return replace(inner, format=outer + slash + rest)


def _archive(kind: str, stream: BinaryIO, budget: Budget, depth: int) -> Sighting | None:
    found: Sighting | None = None
    config: Sighting | None = None
    marks: set[str] = set()
    problem: Sighting | None = None
    try:
        for name, member in _members(kind, stream, budget):
            marks.add(_mark(name))
            if member is None:
                problem = problem or incomplete(kind, f"its member {name[:100]!r} cannot be read")
                continue
            found = combine(found, _examine(member, budget, depth))
            if name == formats.KERAS_CONFIG:
                config = combine(config, formats.keras(member))
    except (archives.Unreadable, OverLimit) as error:
        problem = incomplete(kind, error)
    if found:
        found = replace(found, format=f"{kind}/{_nested(found.format)}")
    found = combine(found, problem)
    if kind == "zip" and formats.is_keras_archive(marks):
        return (keras := combine(config, found)) and replace(keras, format="keras")
    if kind == "zip" and found and "data.pkl" in marks:
        return replace(found, format="torchscript" if "constants.pkl" in marks else "torch-zip")
    return replace(found, format="npz-object") if found and found.format == "zip/npy-object" else found


def _members(kind: str, stream: BinaryIO, budget: Budget) -> Iterator[archives.Member]:
    if kind == "tar":
        return archives.tar_members(stream, budget)
    # A zip is read from its end, and going back in a compressed stream means unpacking it again.
    stream.seek(0)
    whole = stream.read(_SPOOL_BYTES)
    return archives.zip_members(io.BytesIO(whole) if len(whole) < _SPOOL_BYTES else stream, budget)


def _mark(name: str) -> str:
    """The member's name, if it is one that tells a framework's archive from any other."""
    if _TORCH_PICKLE.fullmatch(name):
        return "data.pkl"
    if name.endswith("/constants.pkl"):
        return "constants.pkl"
    return name if name in (formats.KERAS_CONFIG, "model.weights.h5", "model.weights.npz") else ""


def _nested(format: str) -> str:
    return _PROTOCOL.sub("pickle", format)
