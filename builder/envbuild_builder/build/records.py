"""The records of earlier builds, with which a build whose inputs have not changed avoids starting Nix."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild_core.digests import hex_of
from envbuild_core.files import write_atomic
from envbuild_core.home import Home
from envbuild_core.image.folder import IMAGE_FILES


@dataclass(frozen=True)
class CachedBuild:
    """The record of one finished build."""

    key: str
    """The digest of all the inputs: `Sources.key`."""
    digest: str
    """The image that they gave."""
    specs: list[str]
    """The absolute paths of the specs that these inputs were built from, the latest first."""
    from_cache: bool
    downloads: list[str]
    """The SHA-256 of each download. `gc` keeps these and `nix_paths` for as long as it keeps the image."""
    nix_paths: list[str]
    stamps: list[list[int]]
    """The result of `stamps` when the image was stored. If that differs now, the image is built again."""

    def save(self, home: Home) -> None:
        """Write the record, replacing any earlier one for the same inputs."""
        write_atomic(record_path(self.key, home), json.dumps(asdict(self)).encode())


def records_folder(home: Home) -> Path:
    """Return the folder that holds a file for each record."""
    return home.cache / "builds"


def record_path(key: str, home: Home) -> Path:
    """Return the file of the record for the inputs whose digest is `key`."""
    return records_folder(home) / hex_of(key)


def find_record(key: str, home: Home) -> CachedBuild | None:
    """Return the record for `key`, or None. Records are only a cache, so an unreadable one counts as absent."""
    try:
        return CachedBuild(**json.loads(record_path(key, home).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def all_records(home: Home) -> Iterator[CachedBuild]:
    """Yield every readable record."""
    for path in sorted(records_folder(home).glob("[0-9a-f]*")):
        if record := find_record(path.name, home):
            yield record


def stamps(folder: Path) -> list[list[int]]:
    """Return the size and modification time of each file of the image in `folder`, or nothing if one is missing."""
    try:
        return [[status.st_size, status.st_mtime_ns] for status in ((folder / name).stat() for name in IMAGE_FILES)]
    except FileNotFoundError:
        return []
