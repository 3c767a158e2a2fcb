"""A record of how far each unfinished upload got, so that the next `push` continues it.

The record is only a cache. If it is missing, damaged or cannot be written, the upload starts from the beginning.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.errors import MalformedError
from envbuild_core.files import write_atomic
from envbuild_core.home import Home
from envbuild_core.parsing.documents import member, parse_object

_KEPT_SECONDS = 24 * 3600
"""How long a record is kept. Registries discard unfinished uploads too."""


@dataclass(frozen=True)
class UploadPosition:
    """Where an upload's next chunk goes, how many bytes the registry has confirmed, and the size of a chunk."""

    url: str
    offset: int
    chunk_size: int


class UploadJournal:
    """The saved position of the upload of the blob `digest` to the repository `origin`."""

    def __init__(self, origin: str, digest: str) -> None:
        self._folder = Home.current().cache / "uploads"
        self._file = self._folder / hex_of(digest_bytes(f"{origin} {digest}".encode()))

    def load(self, blob_size: int) -> UploadPosition | None:
        """Return the saved position, if there is one that fits the blob. All expired records are removed first."""
        for file in self._folder.glob("*"):
            with suppress(OSError):
                if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    file.unlink()
        with suppress(OSError, MalformedError):
            what = str(self._file)
            record = parse_object(self._file.read_bytes(), what)
            offset, chunk_size = member(record, "offset", int, what), member(record, "chunk_size", int, what)
            if 0 < offset <= blob_size and chunk_size > 0:
                return UploadPosition(member(record, "url", str, what), offset, chunk_size)
        return None

    def save(self, position: UploadPosition) -> None:
        """Save a position where only the user can read it, since its address may be enough to add to the upload."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(self._file, json.dumps(asdict(position)).encode(), 0o600)

    def clear(self) -> None:
        """Remove the record, because the upload is complete or cannot be continued."""
        with suppress(OSError):
            self._file.unlink()
