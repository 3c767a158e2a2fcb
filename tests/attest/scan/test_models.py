"""Models and pickles are found and rated by their content. No test here loads one."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import cloudpickle
import joblib
import lz4.frame
import numpy
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import ENVBUILD, envbuild_json
from support.samples.pickles import Calls, dangerous, harmless, look, tarred, zipped

from envbuild_core import limits

PROTOCOLS = range(6)
WRAPPERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "lz4": lz4.frame.compress,
    "zstd": zstandard.compress,
    "tar": lambda data: tarred({"a.txt": b"text", "deep/b": data}),
    "zip": lambda data: zipped({"a.txt": b"text", "deep/b": data}),
    "zip with lzma": lambda data: zipped({"b": data}, zipfile.ZIP_LZMA),
    "zip in tar.gz": lambda data: gzip.compress(tarred({"a": zipped({"b": data})})),
    "after another pickle": lambda data: harmless() + data,
}


def saved(save, value, **options):
    """Return the bytes that a function such as `joblib.dump` writes for `value`."""
    save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def npy(array):
    return saved(lambda value, file: numpy.save(file, value), array)


def rating(data):
    sighting = look(data)
    return sighting and (sighting.format, sighting.risk)


def models_by_path(sbom):
    """Return the properties of each model in an SBOM, by the model's relative path."""
    return {
        place["location"][1:]: {item["name"].rpartition(":")[2]: item["value"] for item in component["properties"]}
        for component in sbom["components"]
        if component["type"] == "machine-learning-model"
        for place in component["evidence"]["occurrences"]
    }


def test_every_labelled_file_is_rated_as_its_label_says(shared_data):
    found = models_by_path(envbuild_json("scan", shared_data / "models"))
    rows = list(csv.DictReader((shared_data / "models.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 40
    for row in rows:
        if row["is_pickle"] == "no" and row["format"] not in ("safetensors", "onnx", "gguf"):
            assert row["file"] not in found
            continue
        model = found[row["file"]]
        risks = {row["risk"], "dangerous"} if row["format"] in ("dill", "cloudpickle") else {row["risk"]}
        assert (model["format"], model["pickle"]) == (row["format"], str(row["is_pickle"] == "yes").lower()), row
        assert model["risk"] in risks, row


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_protocol_is_found_with_its_imports(protocol):
    assert rating(harmless(protocol)) == (f"pickle-{protocol}", "pickle")
    assert look(harmless(protocol)).imports == {"collections.OrderedDict"}
    assert rating(pickle.dumps({"only": ["data"]}, protocol))[1] == "pickle"
    assert (look(dangerous(protocol)).risk, look(dangerous(protocol)).imports) == ("dangerous", {"posix.system"})


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_pickle_is_found_inside_anything(wrap):
    assert look(wrap(harmless())).risk == "pickle"
    assert look(wrap(dangerous(0))).risk == "dangerous"


@pytest.mark.parametrize("codec", [None, "zlib", "gzip", "bz2", "xz", "lzma", "lz4"])
def test_joblib_is_read_past_its_arrays_under_each_compressor(codec):
    arrays = [numpy.arange(1000.0), numpy.zeros(3, "i4,U5"), numpy.array([{}, None])]
    options = {"compress": (codec, 3) if codec else 0}
    assert rating(saved(joblib.dump, arrays, **options)) == (f"joblib+{codec}" if codec else "joblib", "pickle")
    assert look(saved(joblib.dump, [*arrays, Calls(eval, "1")], **options)).risk == "dangerous"


def test_dill_and_cloudpickle_carry_bytecode():
    import dill  # If this were imported before joblib, it would change what joblib writes in other tests.

    assert rating(dill.dumps(lambda x: x)) == ("dill", "dangerous")
    assert rating(cloudpickle.dumps(lambda x: x)) == ("cloudpickle", "dangerous")


def test_only_an_array_of_objects_is_a_pickle():
    objects, plain = numpy.array([{"a": 1}]), numpy.arange(5)
    assert rating(npy(objects)) == ("npy-object", "pickle")
    assert rating(npy(numpy.array([(1, Calls(eval, "1"))], "i4,O"))) == ("npy-object", "dangerous")
    assert rating(zipped({"a.npy": npy(plain), "b.npy": npy(objects)})) == ("npz-object", "pickle")
    assert rating(npy(plain)) is rating(zipped({"a.npy": npy(plain)})) is None


def test_the_archives_of_torch_and_keras_are_told_apart():
    assert rating(zipped({"m/data.pkl": harmless(2), "m/data/0": bytes(64)})) == ("torch-zip", "pickle")
    assert rating(zipped({"m/data.pkl": harmless(2), "m/constants.pkl": b"\x80\x02)."})) == ("torchscript", "pickle")
    for layer, risk in (("Dense", "none"), ("Lambda", "dangerous")):
        config = json.dumps({"layers": [{"class_name": layer}]}).encode()
        assert rating(zipped({"config.json": config, "model.weights.h5": b"\x89HDF\r\n\x1a\n"})) == ("keras", risk)
        assert rating(b"\x89HDF\r\n\x1a\n keras_version " + config) == ("keras-h5", risk)


def test_names_play_no_part(tmp_path):
    header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
    files = {
        "weights": harmless(),
        "notes.txt": harmless(0),
        "looks-safe.safetensors": dangerous(),
        "tensors.pkl": struct.pack("<Q", len(header)) + header + b"\0",
        "onnx-data.bin": numpy.random.default_rng(0).random(5000, "float32").tobytes(),
        "style.pkl": b"code {\n  color: red;\n}\n.a { margin: 0 }\n",
        "words.pt": b"cos\nsin\ntan\n",
        "empty.joblib": b"",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    found = {path: model["risk"] for path, model in models_by_path(envbuild_json("scan", tmp_path)).items()}
    assert found == {"weights": "pickle", "notes.txt": "pickle", "looks-safe.safetensors": "dangerous"} | {
        "tensors.pkl": "none"
    }


def test_a_minified_script_is_no_pickle_but_a_long_name_hides_nothing():
    long = b"a" * limits.MAX_PICKLE_NAME_BYTES
    script = b"const files=['%s'];\nimport{x}from'./%s.js';throw Error(`\nMaybe this failed`)" % (long, long)
    assert look(script) is None
    assert look(b"c%s\nsystem\n(Vtrue\ntR." % long).risk == "incomplete"
    assert look(b"const %s\nx\n0" % long + dangerous(0)).risk == "dangerous"


def test_what_cannot_be_read_whole_is_incomplete_unless_it_is_already_dangerous():
    assert look(harmless()[:-5]).risk == "incomplete"
    assert look(dangerous(2)[:-1]).risk == "dangerous"
    assert look(zipped({"a": harmless()})[:-10]).risk == "incomplete"
    nested = harmless()
    for _ in range(limits.MAX_ARCHIVE_DEPTH):
        nested = gzip.compress(nested)
    assert (look(nested).risk, look(gzip.compress(nested)).risk) == ("pickle", "incomplete")


def _large_model(file):
    """Write a valid pickle of 2 GiB of bytes, as a sparse file."""
    file.write(b"\x80\x04\x8e" + (2 << 30).to_bytes(8, "little"))
    file.seek(2 << 30, io.SEEK_CUR)
    file.write(b"\x94.")


def _bomb(file):
    """Write a small tar.zst that unpacks to 64 GiB."""
    member = tarfile.TarInfo("zeros")
    member.size = 64 << 30
    file.write(zstandard.compress(member.tobuf(tarfile.GNU_FORMAT)) + zstandard.compress(bytes(64 << 20)) * 1025)


def _cut_short(file):
    """Write a pickle that announces 1 TiB of bytes and then ends."""
    file.write(b"\x80\x04\x95" + bytes(8) + b"]\x94\x8e" + (1 << 40).to_bytes(8, "little") + b"little")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "risk"), [(_large_model, "pickle"), (_bomb, "incomplete"), (_cut_short, "incomplete")]
)
def test_memory_stays_under_300_mb(tmp_path, write, risk):
    with (tmp_path / "model").open("wb") as file:
        write(file)
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    said = subprocess.check_output([sys.executable, "-c", peak, ENVBUILD, "scan", tmp_path / "model"], text=True)
    sbom, _, kibibytes = said.rstrip().rpartition("\n")
    assert models_by_path(json.loads(sbom))["model"]["risk"] == risk
    assert int(kibibytes) * 1024 < 300e6


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


@settings(derandomize=True, deadline=None)
@given(VALUES, st.sampled_from(PROTOCOLS))
def test_no_data_hides_a_dangerous_call_behind_it(value, protocol):
    assert look(pickle.dumps([value, Calls(eval, "1")], protocol)).risk == "dangerous"


UNWRAPPERS = {
    "gzip": gzip.decompress,
    "zlib": zlib.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "lzma": lzma.decompress,
    "lz4": lz4.frame.decompress,
    "zstd": zstandard.decompress,
    "tar": lambda data: tarfile.TarFile(fileobj=io.BytesIO(data)).extractfile("deep/b").read(),
    "zip": lambda data: zipfile.ZipFile(io.BytesIO(data)).read("deep/b"),
    "zip with lzma": lambda data: zipfile.ZipFile(io.BytesIO(data)).read("b"),
}


def unwraps_to(wrapper, data):
    """Return what the format's usual library reads from `data`, or None if it refuses."""
    try:
        return UNWRAPPERS[wrapper](data)
    except Exception:
        return None


@pytest.mark.parametrize("wrapper", UNWRAPPERS)
def test_damage_that_the_usual_reader_overlooks_does_not_hide_a_dangerous_pickle(wrapper):
    """Change one byte at a time. If the usual library still reads the pickle, so must a scan."""
    whole, still_readable = WRAPPERS[wrapper](dangerous()), 0
    for at in range(0, min(len(whole), 2048), 1 if len(whole) < 1024 else 7):
        data = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        sighting = look(data)
        if unwraps_to(wrapper, data) == dangerous():
            still_readable += 1
            assert sighting is not None, at
            assert sighting.risk in ("dangerous", "incomplete"), at
    assert still_readable or wrapper in ("zlib", "bz2", "xz", "lz4", "zstd")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(list(WRAPPERS)), st.sampled_from(PROTOCOLS), st.integers(0), st.binary(max_size=8))
def test_damage_never_crashes_the_scanner_and_a_refusal_has_a_reason(wrapper, protocol, at, noise):
    data = WRAPPERS[wrapper](dangerous(protocol))
    assert look(data).risk == "dangerous"
    at %= len(data)
    if sighting := look(data[:at] + noise + data[at + 1 :]):
        assert bool(sighting.reason) == (sighting.risk in ("dangerous", "incomplete"))
