"""Fuzzes the host's end of the guest protocol: `python tests/fuzz/protocol.py -max_total_time=120`. Needs atheris."""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["envbuild_runtime", "envbuild_core"]):
    from support.fake_guest import frame, survive

    from envbuild_runtime.agent import process

REPLIES = (b'{"protocol": 1}', b'{"protocol": 2}', b'{"status": 0}', b'{"error": "no"}', b"\x04\0\0\0", b"")


def one_input(data):
    """Send the host mostly frames with valid headers, since random bytes seldom get past the first header."""
    source = atheris.FuzzedDataProvider(data)
    pieces = []
    while source.remaining_bytes():
        kind, number, choice = (source.ConsumeIntInRange(0, most) for most in (7, 6, len(REPLIES)))
        payload = REPLIES[choice] if choice < len(REPLIES) else source.ConsumeBytes(source.ConsumeIntInRange(0, 40))
        pieces.append(frame(kind, number, payload) if kind else payload)
    survive(b"".join(pieces))


if __name__ == "__main__":
    process.LINGER_SECONDS = 0
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
