"""The cataloguer of Nix packages: every path in the image's /nix/store, with what the build recorded about it."""

import base64
import hashlib
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename, dirname

from envbuild_attest.scan.cataloguers.meta import as_list, objects, read_record
from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage, line, purl
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Package, System
from envbuild_attest.scan.tree import TreeEntry

_STORE = "/nix/store/"
_STORE_PATH = re.compile(_STORE + r"([0-9a-df-np-sv-z]{32})-([\w+.?=-]+?)(?:-([0-9][\w+.?=-]*))?", re.ASCII)
_BASE32 = "0123456789abcdfghijklmnpqrsvwxyz"


def catalogue(index: TreeIndex, system: System | None) -> Iterator[FoundPackage]:
    """Yield a package for each store path. It is marked as modified if its content lacks the recorded hash."""
    records = {str(record.get("path")): record for record in objects(read_record(index, "nix"), "paths")}
    packages = {}
    for entry in index.starting(_STORE):
        if match := _STORE_PATH.fullmatch(entry.path):
            name, version = match[2], match[3] or ""
            url = purl("nix", name, version, outputhash=match[1])
            packages[entry.path] = Package("nix", name, version, url, entry.path)
    for path, package in packages.items():
        record = records.get(path, {})
        content = [index.entries[path], *index.starting(f"{path}/")]
        references = {str(other) for other in as_list(record.get("references"))} & packages.keys() - {path}
        described = replace(
            package,
            supplier=line(record.get("flake")),
            depends=tuple(sorted(packages[other].ref for other in references)),
            modified="narHash" in record and record["narHash"] not in _spellings(_nar_hash(index, content)),
        )
        yield FoundPackage(described, {entry.path: "" for entry in content if entry.kind != "dir"})


def _nar_hash(index: TreeIndex, content: list[TreeEntry]) -> bytes:
    """Return the SHA-256 of a store path in Nix's archive format (NAR), which is how Nix itself hashes it."""
    digest = hashlib.sha256()

    def put(*words: str) -> None:
        for word in (word.encode(errors="surrogateescape") for word in words):
            digest.update(len(word).to_bytes(8, "little") + word + bytes(-len(word) % 8))

    put("nix-archive-1")
    inside: list[str] = []
    for entry in sorted(content, key=lambda entry: entry.path.encode(errors="surrogateescape").split(b"/")):
        while inside and inside[-1] != dirname(entry.path):
            inside.pop()
            put(")", ")")
        if inside:
            put("entry", "(", "name", basename(entry.path), "node")
        inside.append(entry.path)
        if entry.kind == "file":
            put("(", "type", "regular", *(("executable", "") if entry.mode & stat.S_IXUSR else ()), "contents")
            digest.update(entry.size.to_bytes(8, "little"))
            with index.tree.open(entry.path) as file:
                while data := file.read(1 << 20):
                    digest.update(data)
            digest.update(bytes(-entry.size % 8))
        else:
            put("(", "type", *(("directory",) if entry.kind == "dir" else ("symlink", "target", entry.target)))
    put(*[")"] * (2 * len(inside) - 1))
    return digest.digest()


def _spellings(digest: bytes) -> tuple[str, ...]:
    """Return the ways in which versions of Nix write a SHA-256."""
    number = int.from_bytes(digest, "little")
    base32 = "".join(_BASE32[number >> shift & 31] for shift in range(255, -1, -5))
    return f"sha256:{base32}", f"sha256:{digest.hex()}", f"sha256-{base64.b64encode(digest).decode()}"


CATALOGUER = Cataloguer(catalogue, purl_type="nix", system_level=True)
