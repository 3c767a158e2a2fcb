"""What each build was made from. A build with the same inputs is answered from here, without starting Nix."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild_core.digests import hex_of
from envbuild_core.files import write_atomic
from envbuild_core.home import Home
from envbuild_core.image.folder import IMAGE_FILES

BUILD_LOCK = "build"
"""Whatever uses Nix or the downloads shares this lock, and `gc` needs it to itself."""


@dataclass(frozen=True)
class Record:
    key: str
    """The digest of all the inputs."""
    digest: str
    specs: list[str]
    """Where those inputs have been built, the latest first."""
    from_cache: bool
    downloads: list[str]
    nix_paths: list[str]
    """With the downloads, what `gc` keeps for as long as it keeps the image."""
    stamps: list[list[int]]
    """The size and the time of each file of the image as it was stored. Other values mean that it needs repair."""

    def save(self, home: Home) -> None:
        write_atomic(record_path(self.key, home), json.dumps(asdict(self)).encode())


def records_folder(home: Home) -> Path:
    return home.cache / "builds"


def record_path(key: str, home: Home) -> Path:
    return records_folder(home) / hex_of(key)


def find_record(key: str, home: Home) -> Record | None:
    """Records are only a cache, so one that cannot be read is as good as none."""
    try:
        return Record(**json.loads(record_path(key, home).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def all_records(home: Home) -> Iterator[Record]:
    for path in sorted(records_folder(home).glob("[0-9a-f]*")):
        if record := find_record(path.name, home):
            yield record


def stamps(folder: Path) -> list[list[int]]:
    try:
        return [[status.st_size, status.st_mtime_ns] for status in ((folder / name).stat() for name in IMAGE_FILES)]
    except FileNotFoundError:
        return []
