"""Reads files from one mirror of OSV's downloads, which is an HTTP server or a local folder."""

import shutil
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from envbuild_core import limits, progress
from envbuild_core.errors import NetworkError
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.parsing.units import format_size

_FIRST_RANGE_BYTES = 32 << 10
_PIECE_BYTES = 32 << 10


class OsvMirror:
    """One mirror. A failure raises a `NetworkError` that starts with the file's address."""

    def __init__(self, endpoint: Endpoint, client: requests.Session) -> None:
        self._endpoint, self._client = endpoint, client
        self.url = endpoint.url

    def error(self, path: str, problem: str) -> NetworkError:
        """Return an error about the file at `path`, for the caller to raise."""
        return NetworkError(f"{self._endpoint.below(path).url}: {problem}")

    def save(self, path: str, target: Path, *, unless_etag: str | None = None) -> str | None:
        """Save a dump as `target`, and return its entity tag. Nothing is written if that is still `unless_etag`."""
        if self._endpoint.is_local:
            shutil.copyfile(self._local_file(path), target)
            return None
        with self._get(path, {"If-None-Match": unless_etag} if unless_etag else {}) as response:
            if unless_etag and response.status_code == HTTPStatus.NOT_MODIFIED:
                return unless_etag
            with target.open("wb") as file:
                for piece in self._within(limits.MAX_ADVISORY_DUMP_BYTES, path, self._body(path, response, 1 << 20)):
                    file.write(piece)
                    progress.detail(format_size(file.tell()))
            return response.headers.get("ETag")

    def read(self, path: str) -> bytes:
        """Return one record."""
        if self._endpoint.is_local:
            return b"".join(self._within(limits.MAX_ADVISORY_BYTES, path, self._local_pieces(path)))
        with self._get(path, {}) as response:
            return b"".join(self._within(limits.MAX_ADVISORY_BYTES, path, self._body(path, response)))

    def pieces(self, path: str) -> Generator[bytes, None, None]:
        """Yield a file from its start, and download little more of it than the caller takes.

        It asks for ever longer ranges. A server that does not do ranges sends the whole file, until the caller stops.
        """
        if self._endpoint.is_local:
            yield from self._local_pieces(path)
            return
        start, length, version = 0, _FIRST_RANGE_BYTES, None
        while True:
            headers = {"Range": f"bytes={start}-{start + length - 1}", "Accept-Encoding": "identity"}
            with self._get(path, headers) as response:
                if start == 0 and response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    yield from self._body(path, response)
                    return
                span, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
                this_version = (size, response.headers.get("ETag"), response.headers.get("Last-Modified"))
                if not span.startswith(f"{start}-") or version not in (None, this_version):
                    raise self.error(path, "it changed while it was being read")
                data = b"".join(
                    self._within(length, path, self._body(path, response, expected=HTTPStatus.PARTIAL_CONTENT))
                )
            if not data:
                raise self.error(path, "it answered with an empty range")
            yield data
            start, length, version = start + len(data), min(length * 2, 1 << 20), this_version
            if size == str(start):
                return

    @contextmanager
    def _get(self, path: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
        source = self._endpoint.below(path)
        login = {"Authorization": source.authorization} if source.authorization else {}
        try:
            with self._client.get(source.url, headers={**headers, **login}, stream=True) as response:
                yield response
        except requests.RequestException as error:
            raise self.error(path, http.explain(error)) from None

    def _body(
        self, path: str, response: requests.Response, piece_bytes: int = _PIECE_BYTES, expected: int = HTTPStatus.OK
    ) -> Iterable[bytes]:
        if response.status_code != expected:
            raise self.error(path, f"it answered {response.status_code}")
        return response.iter_content(piece_bytes)

    def _within(self, limit: int, path: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        size = 0
        for piece in pieces:
            size += len(piece)
            if size > limit:
                raise self.error(path, f"it is over the limit of {limit:,} bytes")
            yield piece

    def _local_file(self, path: str) -> Path:
        file = Path(url2pathname(urlsplit(self._endpoint.below(path).url).path))
        if not file.is_file():
            raise self.error(path, "there is no such file")
        return file

    def _local_pieces(self, path: str) -> Iterator[bytes]:
        with self._local_file(path).open("rb") as file:
            yield from iter(partial(file.read, _PIECE_BYTES), b"")
