"""Untrusted JSON."""

import pytest

from envbuild_core.errors import MalformedError
from envbuild_core.parsing.documents import parse_object


@pytest.mark.parametrize(
    "data", [b'{"a": 1, "a": 2}', b'{"a": NaN}', b"[]", b"\xff", b"[" * 100_000, "{}".encode("utf-16")], ids=range(6)
)
def test_json_that_parsers_could_read_differently_is_malformed(data):
    with pytest.raises(MalformedError):
        parse_object(data, "it")
