"""Reads the crates that a Rust program was built from, which cargo-auditable stores in it as compressed JSON."""

import zlib
from collections.abc import Iterator

from envbuild_attest.scan.cataloguers.records import is_word, purl
from envbuild_attest.scan.embedded.carried import Carried, UnreadError, parse_json
from envbuild_attest.scan.embedded.executables import Executable, ProgramSection
from envbuild_core import limits

SECTION = b".dep-v0"
_DAMAGED = "its cargo-auditable data is damaged"


def rust_crates(program: Executable, section: ProgramSection) -> Iterator[Carried]:
    """Yield the crates that are linked into a program. Those that only ran during its build are left out."""
    limit = limits.MAX_EMBEDDED_LIST_BYTES
    try:
        data = zlib.decompressobj().decompress(program.read(section.offset, min(section.size, limit)), limit + 1)
    except zlib.error:
        raise UnreadError(_DAMAGED) from None
    if len(data) > limit:
        raise UnreadError("its cargo-auditable data is over the size limit")
    document = parse_json(data)
    crates = document.get("packages") if isinstance(document, dict) else None
    if not isinstance(crates, list):
        raise UnreadError(_DAMAGED)
    for crate in crates:
        if not (isinstance(crate, dict) and is_word(crate.get("name")) and is_word(crate.get("version"))):
            raise UnreadError(_DAMAGED)
        if crate.get("kind") != "build":
            yield Carried("cargo", crate["name"], crate["version"], purl("cargo", crate["name"], crate["version"]))
