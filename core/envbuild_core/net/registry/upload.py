"""Uploading one blob, in chunks that survive an interruption.

Registries disagree about chunks. GitHub's refuses one over 4 MiB, Amazon's needs at least 5 MiB, Google's takes none,
and a proxy in front may have a limit of its own. So an upload starts with large chunks, tries smaller ones when the
first is refused for its size, and sends the blob in one request if chunks do not work at all.
"""

import io
import re
import time
from dataclasses import replace
from typing import IO, cast
from urllib.parse import urlsplit

import requests

from envbuild_core import limits, progress
from envbuild_core.errors import NetworkError
from envbuild_core.image.manifest import Descriptor
from envbuild_core.net.registry.connection import RegistryConnection
from envbuild_core.net.registry.refusals import RequestRefusedError, TransientError
from envbuild_core.net.registry.upload_journal import UploadJournal, UploadPosition
from envbuild_core.parsing.units import format_size

_CHUNK_SIZES = (16 * limits.MIB, 4 * limits.MIB, limits.MIB)
_REPORT_BYTES = limits.MIB
_MAX_STARTS = 8
"""How often one blob's upload may begin, counting those that the registry refused or discarded."""

_TOO_LARGE = 413
_CHUNK_TOO_LARGE = (_TOO_LARGE, 416)
"""The statuses with which registries refuse a request for its size. GitHub's uses the second."""
_RANGE = re.compile(r"(?:bytes[= ])?0-([0-9]{1,18})")
_LIMITS_HINT = (
    "a registry, or a proxy in front of it, may limit a layer's size and an upload's duration: GitHub's allows 10 GB "
    "and 10 minutes"
)


class BlobUpload:
    """The upload of `content`, whose digest and size are `blob`. `name` is for messages."""

    def __init__(self, connection: RegistryConnection, name: str, blob: Descriptor, content: IO[bytes]) -> None:
        self._connection = connection
        self._name = name
        self._blob = blob
        self._content = content
        self._journal = UploadJournal(connection.reference.origin, blob.digest)
        self._position = UploadPosition("", 0, 0)
        self._smaller_sizes = [size for size in _CHUNK_SIZES[1:] if size < blob.size]
        self._interrupted = False
        """Whether the registry's upload has met a failure, after which the registry may have discarded it."""
        self._uncertain = False
        """Whether the registry may hold more than it has confirmed."""

    def run(self) -> bool:
        """Upload the blob unless the repository has it, and return whether it was sent."""
        needed = not self._connection.retrying(self._is_stored)
        if needed:
            if saved := self._journal.load(self._blob.size):
                self._position, self._interrupted, self._uncertain = saved, True, True
            else:
                self._open(_CHUNK_SIZES[0])
            self._send_all()
        self._journal.clear()
        return needed

    def _send_all(self) -> None:
        """Send the rest of the blob. When that fails, begin again in a way that the registry may accept."""
        started = time.monotonic()
        for _ in range(_MAX_STARTS):
            first_offset = self._position.offset
            try:
                while not self._connection.retrying(self._send_chunk):
                    self._journal.save(self._position)
                return
            except (RequestRefusedError, TransientError) as error:
                failure = self._failure(error, started)
                chunk_size = self._next_chunk_size(error, has_advanced=self._position.offset > first_offset)
            if not chunk_size:
                break
            if self._position.offset:
                progress.note(f"the registry cannot continue the upload of {self._name}, so it begins again")
            self._open(chunk_size)
        raise failure

    def _next_chunk_size(self, error: RequestRefusedError | TransientError, *, has_advanced: bool) -> int | None:
        """Return the chunk size with which to begin again after `error`, or None if that would not help."""
        offset, chunk_size, size = self._position.offset, self._position.chunk_size, self._blob.size
        in_one_request = size if chunk_size < size else None
        if isinstance(error, TransientError):
            if has_advanced and offset + chunk_size < size:
                return None  # Chunks do work, so the next push can continue from here.
            return in_one_request
        if error.status == _TOO_LARGE and offset:
            return None  # The limit is on the whole blob.
        if self._interrupted:
            return chunk_size
        if error.status in _CHUNK_TOO_LARGE and not offset and self._smaller_sizes:
            return self._smaller_sizes.pop(0)
        return None if error.status == _TOO_LARGE else in_one_request

    def _is_stored(self) -> bool:
        with self._connection.request("HEAD", f"blobs/{self._blob.digest}", accept=(200, 404)) as response:
            return response.status_code == 200

    def _open(self, chunk_size: int) -> None:
        """Begin a new upload, with chunks of `chunk_size` bytes unless the registry asks for larger ones."""

        def attempt() -> UploadPosition:
            with self._connection.request("POST", "blobs/uploads/", accept=(202,), body=b"") as response:
                url = self._connection.location(response, response.headers.get("Location", ""))
                least = response.headers.get("OCI-Chunk-Min-Length", "")
                return UploadPosition(url, 0, max(chunk_size, int(least[:18]) if least.isdecimal() else 0))

        self._position = self._connection.retrying(attempt)
        self._interrupted = self._uncertain = False
        self._journal.clear()

    def _send_chunk(self) -> bool:
        """Send the next chunk, and return whether the blob is complete. The last chunk also closes the upload."""
        if self._uncertain:
            if self._is_stored():  # Only the answer to the last chunk was lost.
                return True
            self._ask_position()
        url, start = self._position.url, self._position.offset
        end = min(start + self._position.chunk_size, self._blob.size)
        is_last = end == self._blob.size
        headers = {"Content-Type": "application/octet-stream"}
        if 0 < end - start < self._blob.size:
            headers["Content-Range"] = f"{start}-{end - 1}"
        body = cast(IO[bytes], _Chunk(self._content, start, end, self._name, self._blob.size)) if end > start else b""
        try:
            if is_last:
                url += f"{'&' if urlsplit(url).query else '?'}digest={self._blob.digest}"
                self._connection.request("PUT", url, accept=(201,), headers=headers, body=body).close()
            else:
                # The answer's `Range` is not used, because Amazon's registry reports a stale one.
                with self._connection.request("PATCH", url, accept=(201, 202, 204), headers=headers, body=body) as sent:
                    self._advance(sent, end)
        except TransientError:
            self._interrupted = self._uncertain = True
            raise
        return is_last

    def _ask_position(self) -> None:
        """Skip what arrived of an interrupted chunk. If the registry will not say, the whole chunk is sent again."""
        try:
            with self._connection.request("GET", self._position.url, accept=(200, 202, 204)) as response:
                held = _RANGE.fullmatch(response.headers.get("Range", ""))
                # The range of an empty upload is written `0-0` too.
                size = int(held[1]) + 1 if held and int(held[1]) else 0
                if self._position.offset <= size <= self._blob.size:
                    self._advance(response, size)
        except TransientError:
            raise
        except NetworkError as error:
            progress.detail(f"{error.message}; sending the chunk again")
        self._uncertain = False

    def _advance(self, response: requests.Response, offset: int) -> None:
        """Record that the registry holds `offset` bytes, and where `response` says that the next ones go."""
        url = self._connection.location(response, response.headers.get("Location") or self._position.url)
        self._position = replace(self._position, url=url, offset=offset)

    def _failure(self, error: NetworkError, started: float) -> NetworkError:
        """Return an error that says how far the upload got, since that shows which of a registry's limits it met."""
        offset, size = self._position.offset, self._blob.size
        message = (
            f"the upload of {self._name} stopped at {format_size(offset)} of {format_size(size)}, "
            f"after {time.monotonic() - started:.0f} s: {error.message}"
        )
        status = error.status if isinstance(error, RequestRefusedError) else None
        if status == _TOO_LARGE and not offset:
            message += f", even for a request of {format_size(min(self._position.chunk_size, size))}"
        hints = ["push again to continue from there" if offset and status is None else error.hint]
        if status == _TOO_LARGE or size > _CHUNK_SIZES[0]:
            hints.append(_LIMITS_HINT)
        return NetworkError(message, hint="; ".join(filter(None, hints)) or None)


class _Chunk(io.RawIOBase):
    """The bytes of `content` from `start` to `end`, as a request's body. Reading it reports the upload's progress."""

    def __init__(self, content: IO[bytes], start: int, end: int, name: str, total: int) -> None:
        self._content, self._start, self._end = content, start, end
        self._name, self._total = name, total
        content.seek(start)

    def __len__(self) -> int:
        return self._end - self._start

    def tell(self) -> int:
        """Return how much of the chunk has been read."""
        return self._content.tell() - self._start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to `offset`, which is always counted from the chunk's start."""
        self._content.seek(self._start + offset)
        return offset

    def read(self, size: int = -1) -> bytes:
        """Return the next `size` bytes at most."""
        before = self._content.tell()
        data = self._content.read(self._end - before if size < 0 else min(size, self._end - before))
        after = before + len(data)
        if data and (after // _REPORT_BYTES != before // _REPORT_BYTES or after == self._total):
            progress.detail(f"{self._name}, {format_size(after)} of {format_size(self._total)}")
        return data
