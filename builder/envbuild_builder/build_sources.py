"""The spec's local files: what Nix will copy of them, and their digests."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from envbuild_builder.spec import Spec
from envbuild_core.digests import canonical_json, digest_bytes, digest_file
from envbuild_core.errors import InputError

LIBRARY = Path(__file__).with_name("nix")
LEFT_OUT = (".git", "__pycache__")
"""They differ between two checkouts of one commit. nix/lib.nix leaves out the same."""


def local_sources(spec: Spec) -> list[str]:
    """The files and folders that the spec names, relative to it. None of them is reached through a link."""
    for target, source in spec.files.items():
        path = spec.folder.resolve()
        for part in source.split("/"):
            path = Path(os.path.normpath(path / part))
            if path.is_symlink():
                raise InputError(
                    f"{spec.path}: {target} would come through the link {path}, and links are not followed",
                    hint="name what the link points to",
                )
        if not path.exists():
            raise InputError(f"{spec.path}: {target} comes from {source}, which does not exist")
    return sorted(set(spec.files.values()))


def walk(path: Path) -> Iterator[tuple[Path, int]]:
    """`path` and all that is under it, with each one's mode."""
    mode = path.lstat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
        raise InputError(f"{path} is not a file, a folder or a link", hint="move it out of the files for the image")
    yield path, mode
    if stat.S_ISDIR(mode):
        for name in sorted(set(os.listdir(path)).difference(LEFT_OUT)):
            yield from walk(path / name)


def local_digests(spec: Spec) -> tuple[dict[str, str], str]:
    """The digest of each local file, and one digest that also covers folders, links and executable bits."""
    folder = spec.folder.resolve()
    entries = {
        os.path.relpath(path, folder): _describe(path, mode)
        for source in local_sources(spec)
        for path, mode in walk(Path(os.path.normpath(folder / source)))
    }
    files = {name: digest for name, (kind, digest) in entries.items() if kind in ("file", "executable")}
    return files, digest_bytes(canonical_json(entries))


def tree_digest(top: Path) -> str:
    return digest_bytes(canonical_json({str(path.relative_to(top)): _describe(path, mode) for path, mode in walk(top)}))


def _describe(path: Path, mode: int) -> tuple[str, str]:
    if stat.S_ISREG(mode):
        return "executable" if mode & stat.S_IXUSR else "file", digest_file(path)
    return ("link", os.readlink(path)) if stat.S_ISLNK(mode) else ("folder", "")
