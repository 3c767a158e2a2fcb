"""The cataloguer of toy packages: the files in /opt/toy."""

from collections.abc import Iterator
from posixpath import basename

from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, is_word, line, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield a package for each file, which is the one file that the package owns."""
    for entry in index.starting("/opt/toy/"):
        name, version = basename(entry.path), line(index.text(entry.path))
        if is_word(name) and is_word(version):
            yield FoundPackage(Package("toy", name, version, purl("toy", name, version), entry.path), {entry.path: ""})


CATALOGUER = Cataloguer(catalogue, purl_type="toy")
