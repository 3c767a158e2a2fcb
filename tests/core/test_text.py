"""Decoding the files that people write, and escaping text for a terminal."""

import codecs
from pathlib import Path

import pytest

from envbuild_core.errors import InputError
from envbuild_core.text import count, decode_text, printable, read_text

PATH = Path("envbuild.toml")
MARK = "\ufeff"
ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
TEXTS = ("", "a", "\n", "é", "ab", "a\n", "abc", "#日本語", 'name = "café 🐍"\r\n', f"a{MARK}b")


def decoded_by_0_1_0(data):
    """Return the text that envbuild 0.1.0 read from `data`, which later versions must read the same way."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if len(data) >= 2 and data[:2].count(0) == 1:
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    return data.decode("utf-8-sig")


@pytest.mark.parametrize("mark", ["", MARK], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_is_read_in_every_unicode_encoding(encoding, mark):
    for text in TEXTS:
        data = (mark + text).encode(encoding)
        assert decode_text(data, PATH) == text
        if text and not mark and encoding.startswith("utf-32"):
            continue  # 0.1.0 took unmarked UTF-32 for another encoding, and never got the text from it.
        assert decoded_by_0_1_0(data) == text


def test_every_file_of_up_to_two_bytes_is_read_or_refused_as_by_0_1_0():
    files = [b"", *(bytes([byte]) for byte in range(256)), *(number.to_bytes(2) for number in range(1, 65536))]
    for data in files:
        try:
            expected = decoded_by_0_1_0(data)
        except UnicodeDecodeError:
            with pytest.raises(InputError):
                decode_text(data, PATH)
        else:
            assert decode_text(data, PATH) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\nb = 'café'\n".encode("cp1252"), "line 2 is not UTF-8 text: invalid continuation byte"),
        (codecs.BOM_UTF8 + b"a\n\n\xff", "line 3 is not UTF-8 text: invalid start byte"),
        (b"\xef\xbb", "line 1 is not UTF-8 text: unexpected end of data"),
        (f"{MARK}a\nb".encode("utf-16-le")[:-1], "line 2 is not UTF-16-LE text: truncated data"),
        ("a\u010a\n".encode("utf-16-be") + b"\xdc\x00", "line 2 is not UTF-16-BE text: illegal encoding"),
        (f"{MARK}a\nb".encode("utf-32-be")[:-1], "line 2 is not UTF-32-BE text: truncated data"),
    ],
)
def test_undecodable_bytes_are_refused_with_their_line_and_the_cause(data, cause):
    with pytest.raises(UnicodeDecodeError):
        decoded_by_0_1_0(data)
    with pytest.raises(InputError) as caught:
        decode_text(data, PATH)
    assert str(caught.value) == f"envbuild.toml: {cause} (save the file as UTF-8)"


@pytest.mark.parametrize("data", [b"\0" * 5, b"\0\0name = 1\n", "a\0b".encode("utf-16-le")])
def test_a_file_with_a_nul_among_its_first_two_characters_can_be_refused_as_broken_utf_32(data):
    """This differs from 0.1.0, which decoded such a file to text with the NUL characters in it."""
    assert "\0" in decoded_by_0_1_0(data)[:2]
    with pytest.raises(InputError, match="line 1 is not UTF-32"):
        decode_text(data, PATH)


def test_every_kind_of_line_ending_becomes_a_line_feed(tmp_path):
    (tmp_path / "file").write_bytes("a\r\nb\rc\n".encode("utf-16"))
    assert read_text(tmp_path / "file") == "a\nb\nc\n"


def test_control_and_direction_characters_are_spelled_out():
    assert printable("é \x1b[2J\r\u202e\udcff") == "é \\x1b[2J\\r\\u202e\\udcff"


def test_a_count_agrees_with_its_noun():
    assert [count(1, "file"), count(2000, "file"), count(0, "copy", "copies")] == ["1 file", "2,000 files", "0 copies"]
