"""Sizes and durations."""

import pytest

from envbuild_core.errors import InputError
from envbuild_core.parsing.units import format_size, parse_duration, parse_size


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
