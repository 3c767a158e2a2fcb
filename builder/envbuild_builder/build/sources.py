"""All that decides an image: the spec, the lock, the local files, the guest's files and the Nix library."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.lock.file import Lock, read_fitting_lock
from envbuild_builder.spec.loading import Spec
from envbuild_core import __version__
from envbuild_core.digests import canonical_json, digest_bytes, digest_file
from envbuild_core.errors import InputError

LIBRARY = Path(__file__).parent.with_name("nix")
EXPORTED_DOWNLOADS = "envbuild.downloads"
"""The folder beside an exported spec that holds each download under its SHA-256."""
EXPORTED_CLOSURE = f"{EXPORTED_DOWNLOADS}/nix-packages"

_LEFT_OUT = (".git", "__pycache__", EXPORTED_DOWNLOADS)  # they differ between checkouts; nix/lib.nix has the same
_COPY_TIME = 946684800

Entry = tuple[Path, int]
"""A file, folder or link, and its mode."""


@dataclass(frozen=True)
class Sources:
    spec: Spec
    lock: Lock
    guest: Path
    local_files: Mapping[str, str]
    """The digest of each file that the spec names, by its path relative to the spec."""
    key: str
    """One digest of it all."""

    @classmethod
    def read(cls, spec: Spec, guest: Path) -> "Sources":
        lock = read_fitting_lock(spec)
        local = _describe(local_entries(spec), spec.folder.resolve())
        files = {name: digest for name, (kind, digest) in local.items() if kind in ("file", "executable")}
        said = [spec.name, spec.setup, spec.debian.documentation, dict(spec.files), dict(spec.env), repr(spec.sandbox)]
        own = [__version__, _describe(walk(LIBRARY), LIBRARY), _describe(walk(guest), guest)]
        return cls(spec, lock, guest, files, digest_bytes(canonical_json([own, said, lock.digest, local])))


def reachable(spec: Spec, source: str, purpose: str) -> Path:
    """The file or folder `source`, relative to the spec. It must exist, and not be reached through a link."""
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


def walk(path: Path) -> Iterator[Entry]:
    """`path` and all that is under it. Links are not followed."""
    mode = path.lstat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
        raise InputError(f"{path} is not a file, a folder or a link", hint="move it out of the files for the image")
    yield path, mode
    if stat.S_ISDIR(mode):
        for name in sorted(set(os.listdir(path)).difference(_LEFT_OUT)):
            yield from walk(path / name)


def local_entries(spec: Spec) -> Iterator[Entry]:
    for target, source in spec.files.items():
        yield from walk(reachable(spec, source, target))


def flake_entries(folder: Path, spec: Spec) -> Iterator[Entry]:
    """A local flake's files. The lock is not one of them, since it holds their hash."""
    lock = spec.folder.resolve() / spec.lock_path.name
    return (entry for entry in walk(folder) if entry[0] != lock)


def flake_digest(folder: Path, spec: Spec) -> str:
    return digest_bytes(canonical_json(_describe(flake_entries(folder, spec), folder)))


def copy_entries(entries: Iterable[Entry], top: Path, target: Path) -> None:
    """Copy what is under `top` to the same places under `target`, with only what Nix would keep of it."""
    copies = []
    for path, mode in dict(entries).items():
        copies.append(copy := target / path.relative_to(top))
        copy.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(mode):
            copy.mkdir(exist_ok=True)
        else:
            shutil.copyfile(path, copy, follow_symlinks=False)
            if stat.S_ISREG(mode):
                copy.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
    for copy in copies:
        os.utime(copy, (_COPY_TIME, _COPY_TIME), follow_symlinks=False)


def _describe(entries: Iterable[Entry], top: Path) -> dict[str, tuple[str, str]]:
    return {os.path.relpath(path, top): _content(path, mode) for path, mode in entries}


def _content(path: Path, mode: int) -> tuple[str, str]:
    if stat.S_ISREG(mode):
        return "executable" if mode & stat.S_IXUSR else "file", digest_file(path)
    return ("link", os.readlink(path)) if stat.S_ISLNK(mode) else ("folder", "")
