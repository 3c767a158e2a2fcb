"""Picks the files that may carry packages, reads them, and bounds how many packages they can add to an inventory."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

from envbuild_attest.scan.embedded import executables, go, jars, rust, wheel_sboms
from envbuild_attest.scan.embedded.carried import Carried, UnreadError
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Embedding, File, Package, Unexamined
from envbuild_core import limits

HEAD_BYTES = 4
"""How much of the start of a file `may_carry` needs."""

_SIGNATURES = (*executables.SIGNATURES, jars.SIGNATURE)


def may_carry(path: str, head: bytes) -> bool:
    """Return whether a file is worth opening again. A jar can start with a script that launches it."""
    is_launcher = head.startswith(b"#!") and path.lower().endswith(jars.SUFFIXES)
    return head.startswith(_SIGNATURES) or is_launcher or wheel_sboms.FOLDER in path


def find_embedded(index: TreeIndex, files: Iterable[File]) -> tuple[tuple[Package, ...], tuple[Unexamined, ...]]:
    """Return the packages inside `files`, and the files whose packages could not all be read."""
    packages: list[Package] = []
    unexamined = []
    total = 0  # A package that a file repeats counts each time, since reading it takes as long.
    for file in files:
        # A package does not answer for a file that was changed after it was installed.
        parent = None if file.modified else file.owner
        limit = min(total + limits.MAX_FILE_EMBEDDED_PACKAGES, limits.MAX_TREE_EMBEDDED_PACKAGES)
        found: dict[str, Package] = {}
        try:
            with index.tree.open(file.path) as stream:
                for kind, carried in _read(stream, index.entries[file.path].size, file.path):
                    if total >= limit:
                        raise UnreadError("it lists more packages than the limit")
                    total += 1
                    package = Package(**carried._asdict(), location=file.path, parent=parent, embedded=kind)
                    found.setdefault(package.ref, package)
        except UnreadError as error:
            unexamined.append(Unexamined(file.path, str(error)))
        except (PermissionError, FileNotFoundError):
            unexamined.append(Unexamined(file.path, "it could not be opened"))
        packages += (found[ref] for ref in sorted(found))
    return tuple(packages), tuple(unexamined)


def _read(stream: BinaryIO, size: int, path: str) -> Iterator[tuple[Embedding, Carried]]:
    """Yield the packages in one file. A program can hold both Go and Rust."""
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    if head.startswith(executables.SIGNATURES):
        program = executables.Executable(stream, size)
        if (header_at := go.find_header(program)) is not None:
            yield from (("go-program", module) for module in go.go_modules(program, header_at))
        if section := program.section(rust.SECTION):
            yield from (("rust-program", crate) for crate in rust.rust_crates(program, section))
    elif wheel_sboms.FOLDER in path and head != jars.SIGNATURE:
        yield from (("wheel-sbom", package) for package in wheel_sboms.sbom_packages(stream, size, path))
    else:
        yield from (("jar", package) for package in jars.jar_packages(stream, size, path))
