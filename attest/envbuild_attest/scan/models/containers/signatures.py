"""Recognises a compressed stream by its first bytes.

zlib and lzma have no fixed signature, so other data often looks like them. That does no harm, because such data fails
to decompress after a few bytes. The codecs' names appear in the formats that SBOMs state, so do not rename them.
"""

import re
from collections.abc import Iterator

_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<bz2>BZh[1-9])"
    rb"|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<skippable>[\x50-\x5f]\x2a\x4d\x18)"  # A frame that both zstd and lz4 pass over. pzstd starts with one.
    rb"|(?P<zfile>ZF0x[0-9a-fL ]{17} ?(?=\x78))"  # The header that joblib before 0.10 wrote in front of zlib data.
)

# The first byte of an lzma stream packs three settings, and liblzma accepts these combinations of them.
_LZMA_PROPERTIES = frozenset((pb * 5 + lp) * 9 + lc for pb in range(5) for lp in range(5) for lc in range(5 - lp))
_LZMA_HEADER_BYTES = 13
_LZMA_WINDOWS = frozenset({0xFFFFFFFF, *(factor << shift for factor in (2, 3) for shift in range(31))})
_LZMA_SAMPLE_BYTES = 32


def possible_codecs(head: bytes) -> Iterator[tuple[str, int]]:
    """Yield each codec that may read a stream that starts with `head`, with the offset at which its data starts."""
    if match := _SIGNATURE.match(head):
        if match.lastgroup == "zfile":
            yield "zlib", match.end()
        elif match.lastgroup == "skippable":
            yield "zstd", 0
            yield "lz4", 0
        else:
            yield str(match.lastgroup), 0
    if _is_zlib(head):
        yield "zlib", 0
    if _is_lzma(head):
        yield "lzma", 0


def _is_zlib(head: bytes) -> bool:
    """Return whether the first two bytes name deflate and a valid window, need no dictionary, and pass their check."""
    return len(head) > 2 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2], "big") % 31 == 0


def _is_lzma(head: bytes) -> bool:
    """Return whether a stream has valid properties, and the zero with which lzma's data starts after the header.

    A long run of zeros is valid data too, and it is common in other files and slow to decompress. So data that starts
    with one counts only if the header has a window size that a compressor would write.
    """
    if len(head) <= _LZMA_HEADER_BYTES or head[0] not in _LZMA_PROPERTIES or head[_LZMA_HEADER_BYTES] != 0:
        return False
    if any(head[_LZMA_HEADER_BYTES : _LZMA_HEADER_BYTES + _LZMA_SAMPLE_BYTES]):
        return True
    return int.from_bytes(head[1:5], "little") in _LZMA_WINDOWS
