"""The download cache. A file there is named by its SHA-256, and appears only once it is whole and checked."""

import errno
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from envbuild_core import limits
from envbuild_core.digests import digest_file, hex_of
from envbuild_core.errors import EnvbuildError, HostError
from envbuild_core.files import Lease
from envbuild_core.home import Home

ALGORITHMS = ("sha512", "sha384", "sha256", "sha1")


class WrongContentError(EnvbuildError):
    """Bytes do not have the hash or the size that they should."""


@dataclass(frozen=True)
class Download:
    path: Path
    size: int

    @property
    def sha256(self) -> str:
        return self.path.name


def downloads_folder(home: Home) -> Path:
    return home.cache / "downloads"


def cached_path(sha256: str, home: Home) -> Path:
    return downloads_folder(home) / sha256


def find_cached(sha256: str, home: Home) -> Download | None:
    """A file that has been damaged since counts as absent."""
    path = cached_path(sha256, home)
    try:
        return Download(path, path.stat().st_size) if hex_of(digest_file(path)) == sha256 else None
    except FileNotFoundError:
        return None


def has_hash(path: Path, algorithm: str, value: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == value


def save(chunks: Iterable[bytes], home: Home, hashes: Mapping[str, str], size: int | None = None) -> Download:
    """Add a file, which must have `hashes` (hex digits by algorithm) and, if that is given, `size`."""
    folder = downloads_folder(home)
    partial = folder / f".{os.urandom(8).hex()}.tmp"
    running = {name: hashlib.new(name) for name in ALGORITHMS if name in hashes or name == "sha256"}
    limit, length, lease = limits.MAX_DOWNLOAD_BYTES if size is None else size, 0, None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            lease = Lease(partial)
            for chunk in chunks:
                if (length := length + len(chunk)) > limit:
                    raise WrongContentError(f"wrong hash: it is longer than the {limit:,} bytes expected")
                file.write(chunk)
                for state in running.values():
                    state.update(chunk)
        for name, state in running.items():
            if name in hashes and state.hexdigest() != hashes[name]:
                raise WrongContentError(f"wrong hash: its {name} is {state.hexdigest()}, not {hashes[name]}")
        partial.chmod(0o444)
        return Download(partial.replace(folder / running["sha256"].hexdigest()), length)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        hint = "free some space, with `envbuild gc` for a start, and run this again"
        raise HostError(f"the disk that holds {folder} is full", hint=hint) from None
    finally:
        partial.unlink(missing_ok=True)
        if lease:
            lease.close()
