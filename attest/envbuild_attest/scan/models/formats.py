"""Model formats that are not pickles, and numpy's arrays, which may hold one."""

import io
import re
from collections.abc import Collection
from dataclasses import replace
from typing import BinaryIO

from envbuild_attest.scan.models.pickles import examine_pickle
from envbuild_attest.scan.models.sighting import Budget, Sighting, incomplete
from envbuild_core import limits

NPY = b"\x93NUMPY"
HDF5 = b"\x89HDF\r\n\x1a\n"
KERAS_CONFIG = "config.json"

_GGUF = re.compile(rb"GGUF(?:[\x01-\x03]\0\0\0|\0\0\0[\x01-\x03])")
_SAFETENSORS = re.compile(rb'.{3}[\0-\x05]\0{4}\s*\{\s*"', re.DOTALL)
_SAFETENSORS_KEY = re.compile(rb'"data_offsets"\s*:|"__metadata__"\s*:')
_PLAIN_ARRAY = re.compile(
    rb"\{'descr': '[<>|=]?[biufcmMSUV]\d*(?:\[\w+\])?', 'fortran_order': (?:True|False), 'shape': \([\dL, ]*\),? ?\}\s*"
)
_OBJECT_FIELD = re.compile(rb"""['"][<>|=]?O\d*['"]\s*[,)]""")
_KERAS_MARK = re.compile(rb"keras_version")
_KERAS_LAMBDA = re.compile(rb'"class_name"\s{0,9}:\s{0,9}"(?:Lambda|__lambda__)"')
_LAMBDA_REASON = "it has a Lambda layer, which is Python bytecode"

_VARINT, _SIZED = 0, 2
_ONNX_FIELDS = {1: _VARINT, 5: _VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), _SIZED)
_ONNX_GRAPH, _ONNX_OPSET = 7, 8
_ONNX_MAX_FIELDS = 10_000


def examine_plain(head: bytes, stream: BinaryIO, budget: Budget) -> Sighting | None:
    if head.startswith(NPY):
        return _npy(head, stream, budget)
    if head.startswith(HDF5):
        return _keras_hdf5(stream)
    if _GGUF.match(head):
        return Sighting("gguf")
    if _SAFETENSORS.match(head) and _SAFETENSORS_KEY.search(head):
        return Sighting("safetensors")
    if head.startswith(b"\x08") and _is_onnx(stream):
        return Sighting("onnx")
    return None


def is_keras_archive(names: Collection[str]) -> bool:
    return KERAS_CONFIG in names and ("model.weights.h5" in names or "model.weights.npz" in names)


def keras(config: BinaryIO) -> Sighting:
    """A Keras model, rated by the stream that holds its layers' configuration."""
    if _holds(config, _KERAS_LAMBDA):
        return Sighting("keras", risk="dangerous", reason=_LAMBDA_REASON)
    return Sighting("keras")


def _keras_hdf5(stream: BinaryIO) -> Sighting | None:
    return replace(keras(stream), format="keras-h5") if _holds(stream, _KERAS_MARK) else None


def _holds(stream: BinaryIO, pattern: re.Pattern[bytes]) -> bool:
    stream.seek(0)
    tail = b""
    while piece := stream.read(1 << 20):
        if pattern.search(tail + piece):
            return True
        tail = piece[-64:]
    return False


def _npy(head: bytes, stream: BinaryIO, budget: Budget) -> Sighting | None:
    """The header is Python, with many ways to say `object`. Unless it plainly says otherwise, the data is examined."""
    start = 10 if head[6:7] == b"\x01" else 12
    size = int.from_bytes(head[8:start], "little")
    if size > limits.MAX_ARRAY_HEADER_BYTES:
        return incomplete("npy", f"its header is over the limit of {limits.MAX_ARRAY_HEADER_BYTES:,} bytes")
    stream.seek(start)
    header = stream.read(size)
    if _PLAIN_ARRAY.fullmatch(header):
        return None
    if sighting := examine_pickle(stream, budget):
        return replace(sighting, format="npy-object")
    if _OBJECT_FIELD.search(header.replace(b"('O',", b"")):  # a field may well be named O
        return replace(incomplete("npy-object", "its objects cannot be read"), pickle=True)
    return None


def _is_onnx(stream: BinaryIO) -> bool:
    """Protocol buffers have no signature: every top-level field must be one of ModelProto's, up to the very end."""
    stream.seek(0)
    seen: set[int] = set()
    for _ in range(_ONNX_MAX_FIELDS):
        if (key := _varint(stream)) is None:
            return {_ONNX_GRAPH, _ONNX_OPSET} <= seen
        if _ONNX_FIELDS.get(key >> 3) != key & 7 or (value := _varint(stream)) is None or value >> 60:
            return False
        seen.add(key >> 3)
        if key & 7 == _SIZED and value:
            stream.seek(value - 1, io.SEEK_CUR)
            if not stream.read(1):
                return False
    return False


def _varint(stream: BinaryIO) -> int | None:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    return None
