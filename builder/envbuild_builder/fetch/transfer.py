"""Reading from mirrors: one request, and the rule for going on to the next mirror or trying again."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from envbuild_core import limits
from envbuild_core.errors import NetworkError
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.net.indexes import configured_ca_files

T = TypeVar("T")

_PAUSES = (0.0, 0.5, 2.0, 5.0)
_CHUNK_BYTES = 1 << 20


class MirrorError(NetworkError):
    """One mirror did not deliver. Another may, and if the failure is `transient`, this one may later."""

    def __init__(self, source: Endpoint, problem: str, *, transient: bool = False, status: int = 0) -> None:
        super().__init__(f"{source.url.partition('?')[0]}: {problem}")
        self.transient = transient
        self.status = status


class UnavailableError(NetworkError):
    """No mirror delivered."""

    def __init__(self, what: str, failures: list[MirrorError]) -> None:
        self.failures = failures
        statuses = {failure.status for failure in failures}
        self.absent = statuses <= {404, 410}
        hint = "check the network, and the mirrors that docs/mirrors.md describes"
        if statuses & {401, 403}:
            hint = "the mirror wants a valid password or token; docs/mirrors.md says where to put it"
        reasons = [failure.message for failure in failures] or ["no mirror is configured for it"]
        super().__init__("\n".join([f"cannot download {what}", *reasons]), hint=hint)


@dataclass(frozen=True)
class Reply:
    url: str
    """After any redirects."""
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def body(self, source: Endpoint) -> bytes:
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            if len(body) > limits.MAX_INDEX_PAGE_BYTES:
                raise MirrorError(source, f"the answer is over the limit of {limits.MAX_INDEX_PAGE_BYTES:,} bytes")
        return bytes(body)


class Client:
    """Shared by threads. `close` also ends the transfers that are under way."""

    def __init__(self) -> None:
        self._session = http.session(retries=0, ca_files=configured_ca_files())
        self._closed = threading.Event()
        self._troubled: set[str] = set()

    def close(self) -> None:
        self._closed.set()
        self._session.close()

    def first(self, what: str, sources: Iterable[Endpoint], attempt: Callable[[Endpoint], T]) -> T:
        """The result of the first source that works. All are tried before any is tried again."""
        waiting, failures = sorted(sources, key=lambda source: _server(source) in self._troubled), {}
        for pause in _PAUSES:
            if not waiting or self._closed.wait(pause):
                break
            for source in list(waiting):
                try:
                    return attempt(source)
                except MirrorError as failure:
                    failures[source] = failure
                    if failure.transient:
                        self._troubled.add(_server(source))
                    else:
                        waiting.remove(source)
        raise UnavailableError(what, list(failures.values()))

    def read(self, source: Endpoint, headers: Mapping[str, str] | None = None) -> tuple[Reply, bytes]:
        """A whole page."""
        with self.open(source, headers or {}, page=True) as reply:
            return reply, reply.body(source)

    @contextmanager
    def open(self, source: Endpoint, headers: Mapping[str, str], *, page: bool = False) -> Iterator[Reply]:
        """A file's bytes come as they are stored, even from a server that labels an archive as compressed."""
        if source.is_local:
            path = Path(unquote(urlsplit(source.url).path))
            yield Reply(source.url, {}, self._guard(source, _read_file(path / "index.html" if page else path)))
            return
        try:
            response = self._get(source, {**({} if page else {"Accept-Encoding": "identity"}), **headers})
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            lasting = isinstance(error, requests.exceptions.SSLError | ValueError)
            problem = "its credential is not valid in a header" if "header" in str(error) else http.explain(error)
            raise MirrorError(source, problem, transient=not lasting) from None
        with response:
            if (status := response.status_code) not in (200, 206):
                transient = status in http.TRANSIENT_STATUSES
                raise MirrorError(source, f"{status} {response.reason}", transient=transient, status=status)
            chunks = response.raw.stream(_CHUNK_BYTES, decode_content=page)
            yield Reply(response.url, response.headers, self._guard(source, chunks))

    def _get(self, source: Endpoint, headers: dict[str, str]) -> requests.Response:
        options: dict[str, Any] = {}
        if source.authorization:
            headers["Authorization"] = source.authorization
            options["auth"] = lambda request: request  # or else ~/.netrc would replace the header
        if source.proxy and not requests.utils.should_bypass_proxies(source.url, None):
            options["proxies"] = {"http": source.proxy, "https": source.proxy}
        return self._session.get(source.url, headers=headers, stream=True, **options)

    def _guard(self, source: Endpoint, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Failures to read become the mirror's. A failure to write, in the caller, stays what it is."""
        try:
            for chunk in chunks:
                if self._closed.is_set():
                    raise MirrorError(source, "interrupted")
                yield chunk
        except (FileNotFoundError, NotADirectoryError):
            raise MirrorError(source, "no such file", status=404) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            problem = f"the transfer broke off: {http.explain(error)}"
            raise MirrorError(source, problem, transient=not source.is_local) from None


def _read_file(path: Path) -> Iterator[bytes]:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _server(source: Endpoint) -> str:
    return urlsplit(source.url).netloc
