"""Fuzzes the pickle interpreter and the archive readers, which must return a consistent rating or None, and not raise.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/pickles.py -max_total_time=180
"""

import bz2
import collections
import functools
import gzip
import io
import lzma
import operator
import pickle
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import atheris
import joblib
import lz4.frame
import numpy
import zstandard

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest"]):
    from support.samples.pickles import dangerous, harmless, look, tarred, zipped


def check(data):
    if sighting := look(data):
        assert bool(sighting.reason) == (sighting.risk in ("dangerous", "incomplete"))
        assert sighting.pickle or not sighting.imports
        assert not sighting.only_damaged or (sighting.risk == "incomplete" and not sighting.pickle)


def seeds():
    for protocol in range(6):
        yield from (harmless(protocol), dangerous(protocol))
        helpers = [collections.Counter().most_common, functools.partial(int, base=2), operator.itemgetter(1, "a")]
        yield pickle.dumps(helpers, protocol) + harmless(protocol)
    storage = pickle.dumps(0x1950A86A20F9469CFC6C, 2) + harmless(2) * 4
    yield b"ctorch.storage\n_load_from_bytes\nB" + len(storage).to_bytes(4, "little") + storage + b"\x85R."
    for compress in (gzip.compress, zlib.compress, bz2.compress, lzma.compress, lz4.frame.compress, zstandard.compress):
        yield compress(harmless())
    yield lzma.compress(harmless(), lzma.FORMAT_ALONE)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA):
        yield zipped({"m/data.pkl": harmless(2), "config.json": b"{}"}, method)
    yield from (b"prefix" + zipped({"a": harmless()}), zipped({"a": harmless(), "b": b"text"})[:-60])
    yield b"!<arch>\n" + b"#1/2".ljust(48) + b"%-10d`\nab" % (len(harmless()) + 2) + harmless()
    yield b"070701" + b"0" * 48 + b"%08X" % len(harmless()) + b"0" * 32 + b"%08X00000000a\0" % 2 + harmless()
    yield b"070707" + b"0" * 53 + b"%06o%011oa\0" % (2, len(harmless())) + harmless()
    sparse = tarfile.TarInfo("sparse")
    sparse.pax_headers = {"GNU.sparse.size": "9000", "GNU.sparse.map": "0,20,8000,20"}
    sparse.size = 40
    yield sparse.tobuf() + harmless().ljust(512, b"\0")
    yield tarred({"long" * 30: harmless()})[:2560]
    yield b"\x08\x07\x3a\x02ab\x42\x02\x10\x0d"  # A minimal ONNX model.
    for save in (joblib.dump, lambda array, file: numpy.save(file, array)):
        for array in (numpy.arange(3), numpy.array([{}]), numpy.zeros(2, "i4,U2")):
            save(array, buffer := io.BytesIO())
            yield buffer.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
