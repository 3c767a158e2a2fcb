"""Recognises the model formats that are not pickles, and numpy's arrays, which may hold a pickle.

The formats and reasons here are stored in inventories, and the formats are signed in SBOMs. Do not reword them.
"""

import io
import re
from collections.abc import Collection
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models.budget import ScanBudget
from envbuild_attest.scan.models.containers.members import contains
from envbuild_attest.scan.models.pickles import examine_pickle
from envbuild_attest.scan.models.sighting import Sighting, incomplete
from envbuild_core import limits

# GGUF starts with its name and a 32-bit version from 1 to 3, in either byte order.
_GGUF = re.compile(rb"GGUF(?:[\x01-\x03]\0\0\0|\0\0\0[\x01-\x03])")

# safetensors has no signature. It starts with the 64-bit length of a JSON header, which is at most about 100 MB.
_SAFETENSORS = re.compile(rb'.{3}[\0-\x05]\0{4}\s*\{\s*"', re.DOTALL)
_SAFETENSORS_KEY = re.compile(rb'"data_offsets"\s*:|"__metadata__"\s*:')

# An npy file is a signature, a version, the length of a header, the header as a Python literal, and then the data.
_NPY = b"\x93NUMPY"
_NPY_PLAIN_HEADER = re.compile(
    rb"\{'descr': '[<>|=]?[biufcmMSUV]\d*(?:\[\w+\])?', 'fortran_order': (?:True|False), 'shape': \([\dL, ]*\),? ?\}\s*"
)
_NPY_OBJECT_TYPE = re.compile(rb"""['"][<>|=]?O\d*['"]\s*[,)]""")

# Keras saves a zip with these members, or in its older format an HDF5 file. Both describe the layers in JSON.
KERAS_CONFIG = "config.json"
KERAS_WEIGHTS = ("model.weights.h5", "model.weights.npz")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_KERAS_ATTRIBUTE = re.compile(rb"keras_version")
_KERAS_LAMBDA = re.compile(rb'"class_name"\s{0,9}:\s{0,9}"(?:Lambda|__lambda__)"')

# An ONNX file is a protocol buffer of the type ModelProto. These are the wire types of its fields, by field number.
_VARINT, _LENGTH_PREFIXED = 0, 2
_ONNX_FIELDS = {1: _VARINT, 5: _VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), _LENGTH_PREFIXED)
_ONNX_FIRST_TAG = b"\x08"  # Field 1, `ir_version`.
_ONNX_GRAPH, _ONNX_OPSET = 7, 8
_ONNX_MAX_FIELDS = 10_000


def examine_other_formats(head: bytes, stream: BinaryIO, budget: ScanBudget) -> Sighting | None:
    """Return a sighting if the stream, whose first bytes are `head`, is a model in one of this module's formats."""
    if head.startswith(_NPY):
        return _examine_npy(head, stream, budget)
    if head.startswith(_HDF5):
        return _examine_hdf5(stream)
    if _GGUF.match(head):
        return Sighting("gguf")
    if _SAFETENSORS.match(head) and _SAFETENSORS_KEY.search(head):
        return Sighting("safetensors")
    if head.startswith(_ONNX_FIRST_TAG) and _is_onnx(stream):
        return Sighting("onnx")
    return None


def is_keras_archive(names: Collection[str]) -> bool:
    """Return whether a zip that has members with these names is a Keras model."""
    return KERAS_CONFIG in names and any(weights in names for weights in KERAS_WEIGHTS)


def examine_keras_config(config: BinaryIO) -> Sighting:
    """Rate a Keras model by the stream that describes its layers."""
    if contains(config, _KERAS_LAMBDA):
        return Sighting("keras", risk="dangerous", reason="it has a Lambda layer, which is Python bytecode")
    return Sighting("keras")


def _examine_hdf5(stream: BinaryIO) -> Sighting | None:
    """Rate an HDF5 file if Keras wrote it. The file's bytes are only searched, and its structure is not parsed."""
    if not contains(stream, _KERAS_ATTRIBUTE):
        return None
    return replace(examine_keras_config(stream), format="keras-h5")


def _examine_npy(head: bytes, stream: BinaryIO, budget: ScanBudget) -> Sighting | None:
    """Rate an array of Python objects, whose data is a pickle. Return None for any other array.

    A header has many ways to spell the object dtype. So the data is tried as a pickle unless the header is just what
    numpy writes for a plain array.
    """
    header_start = 10 if head[6:7] == b"\x01" else 12  # The length has two bytes in version 1, and four after that.
    size = int.from_bytes(head[8:header_start], "little")
    if size > limits.MAX_ARRAY_HEADER_BYTES:
        return incomplete("npy", f"its header is over the limit of {limits.MAX_ARRAY_HEADER_BYTES:,} bytes")
    stream.seek(header_start)
    header = stream.read(size)
    if _NPY_PLAIN_HEADER.fullmatch(header):
        return None
    if sighting := examine_pickle(stream, budget):
        return replace(sighting, format="npy-object")
    if _NPY_OBJECT_TYPE.search(header.replace(b"('O',", b"")):  # `('O',` starts a field that is merely named O.
        return replace(incomplete("npy-object", "its objects cannot be read"), pickle=True)
    return None


def _is_onnx(stream: BinaryIO) -> bool:
    """Return whether the whole stream is a series of ModelProto's fields, including a graph and an operator set.

    Protocol buffers have no signature. Each field is a tag, which holds its number and its wire type, and then a
    varint. That varint is either the field's value or the length of the bytes that follow.
    """
    stream.seek(0)
    seen: set[int] = set()
    for _ in range(_ONNX_MAX_FIELDS):
        tag = _read_varint(stream)
        if tag is None:
            return {_ONNX_GRAPH, _ONNX_OPSET} <= seen
        number, wire_type = tag >> 3, tag & 7
        if _ONNX_FIELDS.get(number) != wire_type:
            return False
        value = _read_varint(stream)
        if value is None or value >= 1 << 60:
            return False
        seen.add(number)
        if wire_type == _LENGTH_PREFIXED and value:
            stream.seek(value - 1, io.SEEK_CUR)
            if not stream.read(1):
                return False
    return False


def _read_varint(stream: BinaryIO) -> int | None:
    """Read an integer that is stored as seven bits to a byte. Return None if it is cut short or over ten bytes long."""
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    return None
