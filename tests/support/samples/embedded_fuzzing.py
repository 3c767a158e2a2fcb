"""What the fuzzers of embedded packages share. A reader may raise nothing, and what it finds must fit in an SBOM."""

import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

from envbuild_attest.sbom.compare import compare
from envbuild_attest.sbom.write import render
from envbuild_attest.scan.embedded.search import find_embedded
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import File, Inventory, pack
from envbuild_attest.scan.tree import TreeEntry

_written = set()


class OneFile:
    """A tree of one file, in memory."""

    def __init__(self, path, content):
        self.path, self.content = path, content

    def entries(self):
        yield TreeEntry(self.path, "file", 0o644, 0, 0, len(self.content))

    def open(self, path):
        return io.BytesIO(self.content)


def check_file(path, content):
    """Read a file, and check that the SBOM of what it holds is accepted. Writing one is slow, so none is repeated."""
    file = File(path, "file", 0o644, "0" * 64)
    embedded, unexamined = find_embedded(TreeIndex(OneFile(path, content)), [file])
    inventory = Inventory("sha256:" + "0" * 64, stray=pack([file]), embedded=embedded, unexamined=unexamined)
    if hash(inventory) not in _written:
        _written.add(hash(inventory))
        assert Inventory.from_bytes(inventory.to_bytes()) == inventory
        signed = json.dumps(render(inventory, name="fuzz", digest=None), ensure_ascii=False).encode()
        assert compare(json.loads(signed), inventory, name="fuzz", digest=None).mismatches == ()


def fuzz(check, seeds):
    """Run `check` on mutations of the `seeds`, with the options on the command line."""
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
