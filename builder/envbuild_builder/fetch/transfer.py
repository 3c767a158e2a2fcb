"""The client that reads from mirrors, over HTTP or from local folders, with failover and retries."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from envbuild_core import limits, progress
from envbuild_core.errors import NetworkError
from envbuild_core.net import http
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.net.indexes import configured_ca_files

T = TypeVar("T")

_PAUSES = (0.0, 0.5, 2.0, 5.0)
"""The seconds to wait before each attempt at one mirror. Its length is the number of attempts."""
_CHUNK_BYTES = 1 << 20


class MirrorError(NetworkError):
    """A request to one mirror failed.

    `transient` says whether trying the same mirror again could help. `status` is the HTTP status, or 0 if there was
    none. `wait` is the seconds for which the mirror asked to be left alone. The message leaves out the URL's query,
    which may hold a token.
    """

    def __init__(
        self, source: Endpoint, problem: str, *, transient: bool = False, status: int = 0, wait: float = 0
    ) -> None:
        super().__init__(f"{source.url.partition('?')[0]}: {problem}")
        self.transient = transient
        self.status = status
        self.wait = wait

    @classmethod
    def from_status(cls, source: Endpoint, status: int, reason: str, headers: Mapping[str, str]) -> "MirrorError":
        """Return the error for a response that has an unsuccessful HTTP status."""
        transient = status in http.TRANSIENT_STATUSES
        wait = _retry_after(headers) if transient else 0
        return cls(source, f"{status} {reason}", transient=transient, status=status, wait=wait)


class UnavailableError(NetworkError):
    """Every mirror failed to serve something.

    `failures` has each mirror's last error. `absent` is true unless one of those is something other than "not found".
    """

    def __init__(self, what: str, failures: list[MirrorError]) -> None:
        self.failures = failures
        statuses = {failure.status for failure in failures}
        self.absent = statuses <= {404, 410}
        hint = "check the network, and the mirrors that docs/mirrors.md describes"
        if any(failure.wait for failure in failures):
            hint = "the mirror is limiting requests: run this again later, or add another as docs/mirrors.md describes"
        if statuses & {401, 403}:
            hint = "the mirror wants a valid password or token; docs/mirrors.md says where to put it"
        reasons = [failure.message for failure in failures] or ["no mirror is configured for it"]
        super().__init__("\n".join([f"cannot download {what}", *reasons]), hint=hint)


@dataclass(frozen=True)
class Reply:
    """A mirror's successful response, whose content has not been read yet."""

    url: str
    """The address that answered, after any redirects."""
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def body(self, source: Endpoint) -> bytes:
        """Read the whole content into memory. Raises `MirrorError`, naming `source`, if it is over the limit."""
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            if len(body) > limits.MAX_INDEX_PAGE_BYTES:
                raise MirrorError(source, f"the answer is over the limit of {limits.MAX_INDEX_PAGE_BYTES:,} bytes")
        return bytes(body)


class Client:
    """Reads files and pages from mirrors. Several threads may use one client at once."""

    def __init__(self) -> None:
        self._session = http.session(retries=0, ca_files=configured_ca_files())
        self._closed = threading.Event()
        self._flaky_servers: set[str] = set()
        self._busy_until: dict[str, float] = {}
        """The time before which each server that sent `Retry-After` is not to be asked again, by any thread."""

    def close(self) -> None:
        """Close the connections, and make the transfers and retries that are under way fail."""
        self._closed.set()
        self._session.close()

    def first(self, what: str, sources: Iterable[Endpoint], attempt: Callable[[Endpoint], T]) -> T:
        """Call `attempt` on each source in turn, and return the first result that is not a `MirrorError`.

        Every source is tried once before any is retried, and only transient failures are retried. Servers that had such
        a failure in an earlier call are tried last. A server that sent `Retry-After` is passed over for that long, and
        is waited for only when no other source is left. Raises `UnavailableError`, naming `what`, if no source works.
        """
        ordered = sorted(sources, key=lambda source: _server(source) in self._flaky_servers)
        due = dict.fromkeys(ordered, 0.0)  # The sources that are left, each with the time of its next attempt.
        pauses = {source: list(_PAUSES[1:]) for source in due}
        waits = dict.fromkeys(due, 0.0)  # How long each has asked this call to wait, in all.
        failures: dict[Endpoint, MirrorError] = {}
        patience: float = limits.MAX_RETRY_AFTER_SECONDS
        while due and not self._closed.is_set():
            now = time.monotonic()
            starts = {each: max(now, due[each], self._busy_until.get(_server(each), 0)) for each in due}
            source = min(starts, key=starts.__getitem__)
            asked = starts[source] - max(now, due[source])
            if asked > patience or waits[source] > limits.MAX_RETRY_AFTER_SECONDS:
                failures[source] = _too_long_a_wait(source, max(asked, waits[source]))
                del due[source]
            elif starts[source] > now:
                patience -= asked
                self._closed.wait(starts[source] - now)
            else:
                del due[source]
                try:
                    return attempt(source)
                except MirrorError as failure:
                    failures[source] = failure
                    if failure.transient:
                        self._flaky_servers.add(_server(source))
                    if failure.wait:  # This does not use up an attempt, since the waits have a limit.
                        waits[source] += failure.wait
                        self._leave_alone(source, failure.wait)
                        due[source] = 0.0
                    elif failure.transient and pauses[source]:
                        due[source] = time.monotonic() + pauses[source].pop(0)
        raise UnavailableError(what, list(failures.values()))

    def _leave_alone(self, source: Endpoint, seconds: float) -> None:
        """Keep every thread from asking the server of `source` for `seconds`, and say so the first time."""
        server = _server(source)
        if server not in self._busy_until:
            progress.note(f"{server} is busy, and asks for a wait of {seconds:,.0f} s")
        self._busy_until[server] = max(self._busy_until.get(server, 0), time.monotonic() + seconds)

    def read(self, source: Endpoint, headers: Mapping[str, str] | None = None) -> tuple[Reply, bytes]:
        """Fetch a page, such as an index's list of files, and return the reply with its whole content."""
        with self.open(source, headers or {}, page=True) as reply:
            return reply, reply.body(source)

    @contextmanager
    def open(self, source: Endpoint, headers: Mapping[str, str], *, page: bool = False) -> Iterator[Reply]:
        """Start one request, and yield its reply. Any failure of the mirror is raised as a `MirrorError`.

        A file arrives exactly as it is stored, even if the server labels an archive with a `Content-Encoding`, so that
        its hash matches. With `page`, the content is decompressed instead, and a local folder means its index.html.
        """
        if source.is_local:
            path = Path(unquote(urlsplit(source.url).path))
            if page:
                path /= "index.html"
            yield Reply(source.url, {}, self._relay(source, _read_file(path)))
            return
        encoding = {} if page else {"Accept-Encoding": "identity"}
        try:
            response = self._get(source, {**encoding, **headers})
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            permanent = isinstance(error, requests.exceptions.SSLError | ValueError)
            # The error for an invalid header quotes the header's value, which is the credential.
            problem = "its credential is not valid in a header" if "header" in str(error) else http.explain(error)
            raise MirrorError(source, problem, transient=not permanent) from None
        with response:
            if response.status_code not in (200, 206):
                raise MirrorError.from_status(source, response.status_code, response.reason, response.headers)
            chunks = response.raw.stream(_CHUNK_BYTES, decode_content=page)
            yield Reply(response.url, response.headers, self._relay(source, chunks))

    def _get(self, source: Endpoint, headers: dict[str, str]) -> requests.Response:
        options: dict[str, Any] = {}
        if source.authorization:
            headers["Authorization"] = source.authorization
            options["auth"] = lambda request: request  # without an `auth`, ~/.netrc would replace the header
        if source.proxy and not requests.utils.should_bypass_proxies(source.url, None):
            options["proxies"] = {"http": source.proxy, "https": source.proxy}
        return self._session.get(source.url, headers=headers, stream=True, **options)

    def _relay(self, source: Endpoint, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `chunks` until the client is closed, and turn a failure to read them into a `MirrorError`.

        An error in the code that consumes the chunks, such as a full disk, does not pass through here, so it is not
        blamed on the mirror.
        """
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


def _retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that `Retry-After` asks for, as a number or as a date, or 0 if it is absent or invalid."""
    try:
        seconds = float(urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0")))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
    return max(seconds, 1) if seconds else 0


def _too_long_a_wait(source: Endpoint, seconds: float) -> MirrorError:
    limit = limits.MAX_RETRY_AFTER_SECONDS
    problem = f"it asks for a wait of {seconds:,.0f} s, and a request waits at most {limit} s in all"
    return MirrorError(source, problem, wait=seconds)


def _read_file(path: Path) -> Iterator[bytes]:
    # Without O_NONBLOCK, opening a FIFO would wait for a writer.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _server(source: Endpoint) -> str:
    return urlsplit(source.url).netloc
