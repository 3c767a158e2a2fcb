"""Finds the model in one file, looking recursively into archives and compressed streams.

A polyglot file is valid in two formats, and the program that loads it chooses between them. So recognising one format
never rules out another: every stream is tried as a pickle, as each kind of container, and as the other model formats,
and the riskiest result wins.

The formats and reasons here are stored in inventories, and the formats are signed in SBOMs. Do not reword them.
"""

import io
import re
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models import formats
from envbuild_attest.scan.models.budget import OverLimitError, ScanBudget
from envbuild_attest.scan.models.containers import tars, unix_archives, zips
from envbuild_attest.scan.models.containers.compression import decompress
from envbuild_attest.scan.models.containers.members import HEAD_BYTES, DamagedArchiveError, contains
from envbuild_attest.scan.models.containers.signatures import possible_codecs
from envbuild_attest.scan.models.pickles import FIRST_OPCODES, SIGN_OF_PICKLE, examine_pickle
from envbuild_attest.scan.models.sighting import Sighting, combine, incomplete
from envbuild_attest.scan.streams import Positioned
from envbuild_core import limits

# For each kind of archive, how it is recognised by its first bytes and how its members are listed.
_ARCHIVES = {
    "zip": (zips.starts_as_zip, zips.zip_members),
    "tar": (tars.is_tar, tars.tar_members),
    "ar": (unix_archives.is_ar, unix_archives.ar_members),
    "cpio": (unix_archives.is_cpio, unix_archives.cpio_members),
}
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
        head = stream.read(HEAD_BYTES)
        if head.startswith(FIRST_OPCODES):
            stream.seek(0)
            sighting = examine_pickle(stream, budget)

        for archive, (is_archive, _) in _ARCHIVES.items():
            if is_archive(head):
                kind = archive
                sighting = combine(sighting, _examine_archive(kind, stream, budget, _deeper(depth)))
        for codec, start in possible_codecs(head):
            kind = "compressed"
            sighting = combine(sighting, _examine_compressed(stream, codec, start, budget, depth))
        sighting = combine(sighting, formats.examine_other_formats(head, stream, budget))

        # This comes last because it reads the stream's end, and going back in a compressed stream is slow.
        if not zips.starts_as_zip(head) and zips.ends_as_zip(head, stream):
            kind = "zip"
            sighting = combine(sighting, _examine_archive(kind, stream, budget, _deeper(depth)))
    except OverLimitError as error:
        return combine(sighting, incomplete(kind, error))
    return sighting


def _deeper(depth: int) -> int:
    """Return the depth of what is inside a container at `depth`, or raise if that is over the limit."""
    if depth >= limits.MAX_ARCHIVE_DEPTH:
        raise OverLimitError(f"it is nested over {limits.MAX_ARCHIVE_DEPTH} deep")
    return depth + 1


def _examine_compressed(stream: BinaryIO, codec: str, start: int, budget: ScanBudget, depth: int) -> Sighting | None:
    """Examine what a stream decompresses to, and add the codec to the format, as in `pickle+gzip` or `tar.gz/onnx`."""
    inner = _examine(decompress(stream, codec, budget, start), budget, _deeper(depth))
    if inner is None:
        return None
    outer, slash, rest = _without_protocol(inner.format).partition("/")
    outer += f".{_TAR_SUFFIXES.get(codec, codec)}" if outer == "tar" else f"+{codec}"
    return replace(inner, format=outer + slash + rest)


def _examine_archive(kind: str, stream: BinaryIO, budget: ScanBudget, depth: int) -> Sighting | None:
    """Examine every member of an archive, and return one sighting for them all."""
    found: Sighting | None = None
    keras_config: Sighting | None = None
    problem: Sighting | None = None
    markers: set[str] = set()
    _, list_members = _ARCHIVES[kind]
    try:
        for name, member in list_members(stream, budget):
            markers.add(_marker(name))
            if member is None:
                problem = problem or incomplete(kind, f"its member {name[:100]!r} cannot be read")
                continue
            found = combine(found, _examine(member, budget, depth))
            if name == formats.KERAS_CONFIG:
                keras_config = combine(keras_config, formats.examine_keras_config(member))
    except DamagedArchiveError as error:
        problem = problem or _rate_damage(kind, stream, error)
    except OverLimitError as error:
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


def _rate_damage(kind: str, stream: BinaryIO, error: DamagedArchiveError) -> Sighting:
    """Rate a damaged archive. Parts of it may belong to no member, so all its bytes are searched for a pickle."""
    try:
        return replace(incomplete(kind, error), only_damaged=not contains(stream, SIGN_OF_PICKLE))
    except OverLimitError as over_limit:
        return incomplete(kind, over_limit)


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
