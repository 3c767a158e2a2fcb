"""Finding, fingerprinting and copying the local files that a spec names. Symbolic links are never followed."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild_builder.paths import EXPORTED_DOWNLOADS
from envbuild_builder.spec.model import Spec
from envbuild_core.digests import digest_file
from envbuild_core.errors import InputError

LocalEntry = tuple[Path, int]
"""The path of a file, folder or link, and its mode from `lstat`."""

_LEFT_OUT = (".git", "__pycache__", EXPORTED_DOWNLOADS)  # These differ between checkouts. nix/lib.nix omits them too.
_COPY_TIME = 946684800  # The start of 2000, which is the time of every file in an image.


def local_source(spec: Spec, source: str, purpose: str) -> Path:
    """Return the absolute path of `source`, which is relative to the spec.

    It must exist and must not be reached through a link. `purpose` says in an error what the spec wants it for.
    """
    path = spec.folder.resolve()
    for part in source.split("/"):
        path = Path(os.path.normpath(path / part))
        if path.is_symlink():
            raise InputError(
                f"{spec.path}: {purpose} would come through the link {path}, and links are not followed",
                hint="name what the link points to",
            )
    if not path.exists():
        raise InputError(f"{spec.path}: {purpose} comes from {source}, which does not exist")
    return path


def walk(path: Path) -> Iterator[LocalEntry]:
    """Yield `path` and everything under it that an image would get, in sorted order."""
    mode = path.lstat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
        raise InputError(f"{path} is not a file, a folder or a link", hint="move it out of the files for the image")
    yield path, mode
    if stat.S_ISDIR(mode):
        for name in sorted(set(os.listdir(path)).difference(_LEFT_OUT)):
            yield from walk(path / name)


def local_entries(spec: Spec) -> Iterator[LocalEntry]:
    """Yield everything that `spec.files` copies into the image."""
    for target, source in spec.files.items():
        yield from walk(local_source(spec, source, target))


def fingerprints(entries: Iterable[LocalEntry], top: Path) -> dict[str, tuple[str, str]]:
    """Return the kind and the content of each entry, by its path relative to `top`.

    A file's content is its digest, and a link's is its target.
    """
    return {os.path.relpath(path, top): _fingerprint(path, mode) for path, mode in entries}


def copy_entries(entries: Iterable[LocalEntry], top: Path, target: Path) -> None:
    """Copy entries from under `top` to the same places under `target`.

    Like Nix, this keeps only contents, link targets and the executable bit, so the copy is the same for any checkout.
    """
    copies = []
    for path, mode in dict(entries).items():
        copy = target / path.relative_to(top)
        copies.append(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(mode):
            copy.mkdir(exist_ok=True)
        else:
            shutil.copyfile(path, copy, follow_symlinks=False)
            if stat.S_ISREG(mode):
                copy.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
    for copy in copies:
        os.utime(copy, (_COPY_TIME, _COPY_TIME), follow_symlinks=False)


def files_present(folder: Path, *names: str) -> list[str]:
    """Return those of `names` that are files in `folder`, in the order given."""
    return [name for name in names if (folder / name).is_file()]


def _fingerprint(path: Path, mode: int) -> tuple[str, str]:
    if stat.S_ISREG(mode):
        return "executable" if mode & stat.S_IXUSR else "file", digest_file(path)
    if stat.S_ISLNK(mode):
        return "link", os.readlink(path)
    return "folder", ""
