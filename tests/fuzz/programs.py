"""Fuzzes the readers of Go and Rust programs, and of the three formats of executable files.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/programs.py -max_total_time=180
"""

import sys
import zlib
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest.scan.embedded"]):
    from support.samples.carriers import auditable, elf, go_information, mach_o, old_go_information, pe
    from support.samples.embedded_fuzzing import check_file, fuzz

CRATES = auditable(("grep", "0.3.2"), ("cc", "1.0.83", "build"))
SEEDS = [
    elf(b".go.buildinfo", go_information()),
    elf(b".go.buildinfo", go_information("dep\ta/x\tv1\n=>\tb/x\tv2\n"), stripped=True),
    elf(b".go.buildinfo", old_go_information(wide=False, order=">"), wide=False, order=">"),
    pe(b".data", go_information()),
    mach_o(b".dep-v0", CRATES),
    zlib.decompress(CRATES),
]


def check(data):
    # Compression would hide the JSON from mutation, so JSON is put in a program here.
    check_file("/program", elf(b".dep-v0", zlib.compress(data)) if data.startswith(b"{") else data)


if __name__ == "__main__":
    fuzz(check, SEEDS)
