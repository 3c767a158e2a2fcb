"""Finds the model in one file, looking recursively into archives and compressed streams.

A polyglot file is valid in two formats, and the program that loads it chooses between them. So recognising one format
never rules out another: every stream is tried as a pickle, as each kind of container, and as the other model formats,
and the riskiest result wins.

The formats and reasons here are stored in inventories, and the formats are signed in SBOMs. Do not reword them.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models import archives, compression, formats
from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.pickles import FIRST_OPCODES, examine_pickle
from envbuild_attest.scan.models.sighting import Sighting, combine, incomplete
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

_IN_MEMORY_ZIP_BYTES = 4 << 20
_TAR_SUFFIXES = {"gzip": "gz", "zstd": "zst"}
_PICKLE_WITH_PROTOCOL = re.compile(r"\bpickle-\d")
_TORCH_PICKLE = re.compile(r"[^/]*/data\.pkl")


def detect(file: BinaryIO, size: int) -> Sighting | None:
    """Examine a seekable file of `size` bytes, which must be positioned at its start.

    Return None if the file was read in full and holds neither a model nor a pickle.
    """
    if not isinstance(file, io.BytesIO):
        file = _freely_seekable(file, size)
    return _examine(file, ScanBudget(size), 0)


def _freely_seekable(file: BinaryIO, size: int) -> BinaryIO:
    """Wrap a file so that any seek succeeds.

    A length in damaged data can point far past the end, and the operating system refuses such a seek in a real file.
    """

    def read_at(position: int, wanted: int) -> bytes:
        file.seek(position)
        return file.read(wanted)

    return io.BufferedReader(Positioned(read_at, size))


def _examine(stream: BinaryIO, budget: ScanBudget, depth: int) -> Sighting | None:
    """Examine a stream that lies inside `depth` containers."""
    sighting = None
    kind = "data"  # The format to report if a limit is hit. The loop sets it to the container that is being read.
    try:
        head = stream.read(archives.HEAD_BYTES)
        if head.startswith(FIRST_OPCODES):
            stream.seek(0)
            sighting = examine_pickle(stream, budget)

        containers = []
        if archives.is_zip(head):
            containers.append("zip")
        if archives.is_tar(head):
            containers.append("tar")
        if signature := compression.SIGNATURE.match(head):
            containers.append("compressed")
        for kind in containers:
            if depth >= limits.MAX_ARCHIVE_DEPTH:
                raise OverLimitError(f"it is nested over {limits.MAX_ARCHIVE_DEPTH} deep")
            if signature and kind == "compressed":
                sighting = combine(sighting, _examine_compressed(stream, signature, budget, depth + 1))
            else:
                sighting = combine(sighting, _examine_archive(kind, stream, budget, depth + 1))

        return combine(sighting, formats.examine_other_formats(head, stream, budget))
    except OverLimitError as error:
        return combine(sighting, incomplete(kind, error))


def _examine_compressed(
    stream: BinaryIO, signature: re.Match[bytes], budget: ScanBudget, depth: int
) -> Sighting | None:
    """Examine what a stream decompresses to, and add the codec to the format, as in `pickle+gzip` or `tar.gz/onnx`."""
    codec, start = str(signature.lastgroup), 0
    if codec == "zfile":
        codec, start = "zlib", signature.end()
    inner = _examine(compression.decompress(stream, codec, budget, start), budget, depth)
    if inner is None:
        return None
    outer, slash, rest = _without_protocol(inner.format).partition("/")
    outer += f".{_TAR_SUFFIXES.get(codec, codec)}" if outer == "tar" else f"+{codec}"
    return replace(inner, format=outer + slash + rest)


def _examine_archive(kind: str, stream: BinaryIO, budget: ScanBudget, depth: int) -> Sighting | None:
    """Examine every member of a `zip` or a `tar`, and return one sighting for the whole archive."""
    found: Sighting | None = None
    keras_config: Sighting | None = None
    problem: Sighting | None = None
    markers: set[str] = set()
    try:
        for name, member in _members(kind, stream, budget):
            markers.add(_marker(name))
            if member is None:
                problem = problem or incomplete(kind, f"its member {name[:100]!r} cannot be read")
                continue
            found = combine(found, _examine(member, budget, depth))
            if name == formats.KERAS_CONFIG:
                keras_config = combine(keras_config, formats.examine_keras_config(member))
    except (archives.DamagedArchiveError, OverLimitError) as error:
        problem = incomplete(kind, error)
    if found:
        found = replace(found, format=f"{kind}/{_without_protocol(found.format)}")
    found = combine(found, problem)

    # Keras, torch and numpy all save a zip file. Report those under their own names.
    if kind == "zip" and formats.is_keras_archive(markers):
        found = combine(keras_config, found)
        return replace(found, format="keras") if found else None
    if found is None:
        return None
    if kind == "zip" and "data.pkl" in markers:
        return replace(found, format="torchscript" if "constants.pkl" in markers else "torch-zip")
    if found.format == "zip/npy-object":
        return replace(found, format="npz-object")
    return found


def _members(kind: str, stream: BinaryIO, budget: ScanBudget) -> Iterator[archives.ArchiveMember]:
    if kind == "tar":
        return archives.tar_members(stream, budget)
    # A zip's index is at its end, and seeking back in a compressed stream means decompressing it again.
    # So a small zip is read into memory first.
    stream.seek(0)
    start = stream.read(_IN_MEMORY_ZIP_BYTES)
    return archives.zip_members(io.BytesIO(start) if len(start) < _IN_MEMORY_ZIP_BYTES else stream, budget)


def _marker(name: str) -> str:
    """Return a member's base name if it marks the archive as torch's or Keras's, and otherwise an empty string."""
    if _TORCH_PICKLE.fullmatch(name):
        return "data.pkl"
    if name.endswith("/constants.pkl"):
        return "constants.pkl"
    return name if name == formats.KERAS_CONFIG or name in formats.KERAS_WEIGHTS else ""


def _without_protocol(format: str) -> str:
    """Turn `pickle-4` into `pickle`. The format of a container does not give the protocol of the pickles in it."""
    return _PICKLE_WITH_PROTOCOL.sub("pickle", format)
