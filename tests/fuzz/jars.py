"""Fuzzes the reader of jars.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/jars.py -max_total_time=180
"""

import sys
import zipfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest.scan.embedded"]):
    from support.samples.carriers import jar
    from support.samples.embedded_fuzzing import check_file, fuzz
    from support.samples.pickles import zipped

SEEDS = [
    jar("org.example:helper:1.2.3"),
    zipped({"lib/a-1.0.jar": jar("org.example:a:1.0")}, zipfile.ZIP_STORED),
    b"groupId=org.example\nartifactId=a\nversion=1\n",
    b"core-1.0\0Implementation-Version: 1.\r\n 0\r\nImplementation-Vendor-Id: org.example\r\n",
]


def check(data):
    # A zip's checksums would reject mutated text, so anything else becomes a nested jar's name and its records.
    if not data.startswith(b"PK"):
        name, _, text = data.rpartition(b"\0")
        inner = jar(manifest=text, members={"META-INF/maven/a/b/pom.properties": text})
        data = zipped({f"{name.decode(errors='replace')}.jar": inner})
    check_file("/app.jar", data)


if __name__ == "__main__":
    fuzz(check, SEEDS)
