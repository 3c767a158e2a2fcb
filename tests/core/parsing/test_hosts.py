"""Sizes, durations, host patterns, untrusted JSON and text for a terminal."""

import pytest

from envbuild_core.errors import InputError, MalformedError
from envbuild_core.parsing.documents import parse_object
from envbuild_core.parsing.hosts import HostPattern, canonical_host
from envbuild_core.parsing.units import format_size, parse_duration, parse_size
from envbuild_core.text import printable


@pytest.mark.parametrize(
    ("text", "size"), [("1GiB", 1 << 30), ("1.5 g", 3 << 29), ("512Mi", 1 << 29), ("2GB", 2 * 10**9)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["1024", "1,5GiB", "-1GiB", "GiB", "1e9B", ""])
def test_an_ambiguous_size_is_refused(text):
    with pytest.raises(InputError, match="not a size"):
        parse_size(text)


def test_durations_and_sizes_in_words():
    assert [parse_duration(text) for text in ("90s", "2h", "7d")] == [90, 7200, 604800]
    assert [format_size(size) for size in (0, 1536, 1 << 30)] == ["0 B", "1.5 KiB", "1 GiB"]


@pytest.mark.parametrize(
    ("pattern", "host", "port", "allowed"),
    [
        ("API.Example.com.", "api.example.com", 443, True),
        ("api.example.com", "api.example.com", 22, False),
        ("api.example.com:8443", "api.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 80, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("[0:0::1]:80", "::1", 80, True),
    ],
)
def test_host_patterns(pattern, host, port, allowed):
    assert HostPattern.parse(pattern).matches(host, port) is allowed


@pytest.mark.parametrize(
    "text", ["*", "a.*.com", "*.127.0.0.1", "host:0", "host:70000", "a b", "user@host", "@pipy", ""]
)
def test_wrong_host_patterns(text):
    with pytest.raises(InputError, match="not a host pattern"):
        HostPattern.parse(text)


@pytest.mark.parametrize("text", ["0x7f.1", "2130706433", "127.1", "0177.0.0.1", "fe80::1%eth0", "a..b"])
def test_other_spellings_of_an_address_are_not_names(text):
    assert canonical_host(text) is None


@pytest.mark.parametrize(
    "data", [b'{"a": 1, "a": 2}', b'{"a": NaN}', b"[]", b"\xff", b"[" * 100_000, "{}".encode("utf-16")], ids=range(6)
)
def test_json_that_parsers_could_read_differently_is_malformed(data):
    with pytest.raises(MalformedError):
        parse_object(data, "it")


def test_control_and_direction_characters_are_spelled_out():
    assert printable("é \x1b[2J\r\u202e\udcff") == "é \\x1b[2J\\r\\u202e\\udcff"
