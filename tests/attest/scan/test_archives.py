"""Sound archives are read whole, however they start, and mere damage is told from everything else."""

import gzip
import io
import lzma
import random
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest
import zstandard
from support.samples.pickles import dangerous, harmless, look, tarred, zipped

from envbuild_core import limits

NOISE = random.Random(0).randbytes(400_000)
TEXTS = {"a.txt": b"text" * 200, "b.txt": b"more" * 200}


def risk(data):
    sighting = look(data)
    return sighting and sighting.risk


def with_pickle(content):
    return zipped({"a.txt": b"text", "b": content})


HIDDEN_ZIPS = {
    "first bytes changed": lambda data: b"XXXX" + data[4:],
    "a short prefix": lambda data: b"#!/bin/sh\nexec java -jar $0\n" + data,
    "a long prefix": lambda data: b"\x7fELF" + NOISE + data,
    "a prefix and the longest comment": lambda data: b"JM" + data[:-2] + b"\xff\xff" + b"c" * 0xFFFF,
    "after a tar": lambda data: tarred(TEXTS) + data,
    "after a gzip stream": lambda data: gzip.compress(b"text") + data,
    "after a pickle": lambda data: harmless() + b"\xff" + data,
}


@pytest.mark.parametrize("hide", HIDDEN_ZIPS.values(), ids=HIDDEN_ZIPS)
def test_a_zip_is_opened_whenever_python_would_open_it(hide):
    data = hide(with_pickle(dangerous()))
    assert zipfile.ZipFile(io.BytesIO(data)).read("b") == dangerous()
    for outer in (data, gzip.compress(data), zipped({"inner": data}), gzip.compress(tarred({"inner": data}))):
        assert risk(outer) == "dangerous"
    assert risk(hide(with_pickle(harmless()))) == "pickle"
    assert risk(hide(zipped(TEXTS))) == risk(hide(zipped({"other": b"text"}))) != "incomplete"


def test_a_program_that_only_names_the_signatures_of_zip_is_no_archive():
    for size in (0, 46, limits.MAX_ARCHIVE_INDEX_BYTES + 500_000):
        assert look(b"\x7fELF" + bytes(size) + b"PK\x05\x06" + struct.pack("<4H2LH", 0, 0, 1, 1, size, 0, 0)) is None


@pytest.mark.parametrize(("lc", "lp", "pb"), [(0, 0, 0), (4, 0, 0), (0, 4, 4), (3, 0, 2), (2, 2, 1)])
def test_lzma_is_read_with_any_properties_and_window(lc, lp, pb):
    filters = [{"id": lzma.FILTER_LZMA1, "lc": lc, "lp": lp, "pb": pb, "dict_size": 4096}]
    data = lzma.compress(dangerous(), lzma.FORMAT_ALONE, filters=filters)
    for variant in (data, data[:1] + (12345).to_bytes(4, "little") + data[5:]):
        assert lzma.decompress(variant, lzma.FORMAT_ALONE) == dangerous()
        assert (look(variant).format, look(variant).risk) == ("pickle+lzma", "dangerous")


def test_other_unusual_starts_of_compressed_streams_are_read():
    for window_bits in range(9, 16):
        assert risk(zlib.compress(dangerous(), wbits=window_bits)) == "dangerous"
    assert risk(b"\x50\x2a\x4d\x18\x04\0\0\0skip" + zstandard.compress(dangerous())) == "dangerous"
    mixed = lzma.compress(b"", lzma.FORMAT_ALONE) + lzma.compress(dangerous())
    assert (lzma.decompress(mixed), risk(mixed)) == (dangerous(), "dangerous")
    assert look(bytes(100_000)) is look(b"\x01" + bytes(20) + NOISE) is None


PACKERS = {
    "gnu sparse": "tar --sparse --format=gnu -cf out a b",
    "pax sparse 0.0": "tar --sparse --format=pax --sparse-version=0.0 -cf out a b",
    "pax sparse 0.1": "tar --sparse --format=pax --sparse-version=0.1 -cf out a b",
    "pax sparse 1.0": "tar --sparse --format=pax --sparse-version=1.0 -czf out a b",
}


@pytest.mark.parametrize("command", PACKERS.values(), ids=PACKERS)
def test_a_sparse_member_is_read_across_its_holes(tmp_path, command):
    def packed(ending):
        with (tmp_path / "a").open("wb") as file:
            file.truncate(6 << 30)
        with (tmp_path / "b").open("wb") as file:
            file.write(b"\x80\x04B" + (1 << 20).to_bytes(4, "little") if ending else b"text")
            file.seek(1 << 20, io.SEEK_CUR)
            file.write(ending or b"text")
        subprocess.run(command.split(), cwd=tmp_path, check=True)
        assert (tmp_path / "out").stat().st_size < 100_000
        return (tmp_path / "out").read_bytes()

    assert risk(packed(b"")) is None
    assert risk(packed(b"\x94.")) == "pickle"
    assert risk(packed(b"0" + dangerous(0))) == "dangerous"


def test_a_tar_is_read_past_its_end_and_past_a_bad_header():
    assert risk(tarred(TEXTS) + tarred({"b": dangerous()})) == "dangerous"
    assert risk(tarred({"a": b"text"})[:1024] + NOISE[:1024] + tarred({"b": dangerous()})) == "dangerous"
    assert risk(tarred(TEXTS) + tarred(TEXTS) + NOISE) is None


def cpio_newc(members):
    data = b""
    for name, content in members.items():
        data += b"070701" + b"0" * 48 + b"%08X" % len(content) + b"0" * 32 + b"%08X" % (len(name) + 1) + b"0" * 8
        for part in (name.encode() + b"\0", content):
            data += part
            data += bytes(-len(data) % 4)
    return data


def cpio_odc(members):
    header = b"070707" + b"0" * 53 + b"%06o%011o%s\0%s"
    return b"".join(header % (len(name) + 1, len(data), name.encode(), data) for name, data in members.items())


@pytest.mark.parametrize("pack", [cpio_newc, cpio_odc])
def test_cpio_is_read(pack):
    assert look(pack({"odd": b"1", "b": dangerous()})).format == "cpio/pickle"
    assert look(pack(TEXTS)) is None


def test_a_debian_package_is_read(tmp_path, peer):
    (tmp_path / "root/DEBIAN").mkdir(parents=True, mode=0o755)
    (tmp_path / "root/DEBIAN/control").write_text("Package: a\nVersion: 1\nArchitecture: all\n")
    (tmp_path / "root/model").write_bytes(dangerous())
    subprocess.run([peer("dpkg-deb"), "-Zxz", "-b", "root", "a.deb"], cwd=tmp_path, check=True, capture_output=True)
    sighting = look((tmp_path / "a.deb").read_bytes())
    assert (sighting.format, sighting.risk) == ("ar/tar.xz/pickle", "dangerous")


def without_directory(data):
    return data[: data.index(b"PK\x01\x02")]


def streamed(members):
    """Return a zip as it is written to a pipe, where each member's size follows its data."""

    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return pipe.getvalue()


def with_field(data, offset, value):
    """Set one byte of the first local header in a zip, and the same field in its directory."""
    edited = bytearray(data)
    edited[offset] = edited[data.index(b"PK\x01\x02") + offset + 2] = value
    return bytes(edited)


DAMAGE = {
    "zip without a directory": lambda members: without_directory(zipped(members)),
    "streamed zip without a directory": lambda members: without_directory(streamed(members)),
    "zip with a wrong offset": lambda members: zipped(members)[:-6] + b"\x07\0\0\0\0\0",
    "zip in front of another": lambda members: zipped(members) + zipped(TEXTS),
    "tar cut short": lambda members: tarred(members | {"last": bytes(20_000)})[:10_000],
    "tar.gz cut short": lambda members: gzip.compress(tarred(members | {"last": NOISE}), 1)[:10_000],
    "in a sound archive": lambda members: tarred({"inner": without_directory(zipped(members))}),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_archive_is_still_searched(damage):
    def rating(members):
        sighting = look(damage(TEXTS | members))
        return sighting.risk, sighting.only_damaged

    assert rating({}) == ("incomplete", True)
    assert rating({"c": harmless()}) == ("incomplete", False)
    assert rating({"c.pkl": b""}) == ("incomplete", False)
    assert rating({"c": gzip.compress(dangerous())}) == ("dangerous", False)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_belongs_to_no_member_is_a_sign(protocol):
    for content in (harmless(protocol), dangerous(protocol)):
        assert not look(without_directory(zipped(TEXTS)) + b"\xff" + content).only_damaged


def test_encryption_an_unknown_method_and_a_limit_are_not_mere_damage(monkeypatch):
    encrypted, unknown = with_field(zipped(TEXTS), 6, 1), with_field(zipped(TEXTS), 8, 98)
    damaged = without_directory(zipped(TEXTS))
    deep = b"text"
    for _ in range(limits.MAX_ARCHIVE_DEPTH):
        deep = gzip.compress(deep)
    for data in (encrypted, unknown, b"prefix" + encrypted, without_directory(encrypted), zipped({"a": deep})):
        for outer in (data, tarred({"a": damaged, "b": data}), tarred({"a": data, "b": damaged})):
            assert (look(outer).risk, look(outer).only_damaged) == ("incomplete", False)
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 1)
    assert (look(damaged).risk, look(damaged).only_damaged) == ("incomplete", False)


def test_the_members_of_a_compressed_tar_are_unpacked_once(monkeypatch):
    data = gzip.compress(tarred({str(number): NOISE[:100_000] for number in range(30)}, tarfile.GNU_FORMAT), 1)
    monkeypatch.setattr(limits, "MAX_UNPACKED_RATIO", 0)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 5_800_000)  # One pass, and a second charge for what is read.
    assert look(data) is None
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2_900_000)
    assert risk(data) == "incomplete"
