"""Fuzzes the EROFS reader, which must either return a consistent tree or raise an EnvbuildError.

`./dev fuzz` runs it. To run it alone: python tests/fuzz/erofs.py -max_total_time=180
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["envbuild_attest"]):
    from support.samples.erofs import mkfs, read_all
    from support.samples.images import write_tree

    from envbuild_core.errors import EnvbuildError


def check(data):
    with suppress(EnvbuildError):
        read_all(data)


def write_seeds(corpus, scratch):
    tree = write_tree(scratch / "tree", {"a": "text", "b/c": "x" * 4200, "b/empty": ""})
    (tree / "link").symlink_to("b/c")
    for number, options in enumerate([(), ("-Eforce-inode-extended",), ("-Enoinline_data",)]):
        (corpus / str(number)).write_bytes(mkfs("mkfs.erofs", tree, scratch / "image", *options))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        write_seeds(Path(corpus), Path(scratch))
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
