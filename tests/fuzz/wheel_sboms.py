"""Fuzzes the reader of wheels' own SBOMs.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/wheel_sboms.py -max_total_time=180
"""

import sys
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest.scan.embedded"]):
    from support.samples.carriers import cyclonedx
    from support.samples.embedded_fuzzing import check_file, fuzz

LICENSED = {"name": "b", "version": "2", "licenses": [{"expression": "MIT OR Zlib"}, {"license": {"id": "MIT"}}]}
SEEDS = [
    cyclonedx("pkg:maven/a/b@1?classifier=c#d", {"purl": "pkg:npm/%40a/b", "components": [LICENSED]}).encode(),
    cyclonedx(metadata={"component": {"name": "c", "licenses": [{"expression": "(MIT OR Zlib) AND ISC"}]}}).encode(),
    b'{"spdxVersion": "", "packages": [{"name": "a", "versionInfo": "1", "licenseDeclared": "MIT",'
    b' "externalRefs": [{"referenceType": "purl", "referenceLocator": "pkg:cargo/a@1"}]}]}',
]


def check(data):
    check_file("/a-1.dist-info/sboms/a.json", data)


if __name__ == "__main__":
    fuzz(check, SEEDS)
