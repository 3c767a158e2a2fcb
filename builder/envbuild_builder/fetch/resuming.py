"""Continuing a download that broke off, with an HTTP range request for the rest of the file."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack

from envbuild_builder.fetch.transfer import Client, MirrorError, Reply, UnavailableError
from envbuild_core import limits
from envbuild_core.net.endpoints import Endpoint


class ResumingDownload:
    """The content of one file at one mirror, read with as many requests as it takes.

    `size` is the file's length, if that is known. `hashed` says that the caller checks the whole content against a
    known hash. Without that check, the parts of two versions of a file could be joined unnoticed, so the download is
    then resumed only if the server can confirm that the file has not changed.
    """

    def __init__(self, client: Client, source: Endpoint, size: int | None, *, hashed: bool) -> None:
        self._client, self._source, self._size, self._hashed = client, source, size, hashed
        self.received = 0
        """The number of bytes that have arrived."""
        self.resumes = 0
        """How many times the rest of the file was asked for."""

    def chunks(self) -> Generator[bytes, None, None]:
        """Yield the whole file in order. A transient `MirrorError` means that it is worth starting from zero."""
        with ExitStack() as connection:
            reply = connection.enter_context(self._client.open(self._source, {}))
            version = _validator(reply.headers)
            while True:
                start = self.received
                try:
                    yield from self._read(reply)
                    return
                except MirrorError as failure:
                    advanced = failure.transient and self.received > start
                    if not advanced or not (self._hashed or version) or self.resumes == limits.MAX_DOWNLOAD_RESUMES:
                        raise
                    connection.close()
                    if not (rest := self._open_rest(connection, version)):
                        raise
                    reply = rest

    def _read(self, reply: Reply) -> Iterator[bytes]:
        for chunk in reply.chunks:
            self.received += len(chunk)
            yield chunk
        # A reply with neither header ends when its connection does, so only the size shows that it was cut short.
        delimited = self._source.is_local or "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        if not delimited and self.received < (self._size or 0):
            raise MirrorError(self._source, f"the transfer broke off after {self.received:,} bytes", transient=True)

    def _open_rest(self, connection: ExitStack, version: str | None) -> Reply | None:
        """Return a reply that starts at the first missing byte, or None if the mirror will not give one."""
        self.resumes += 1
        headers = {"Range": f"bytes={self.received}-"}
        if version and not self._hashed:  # The servers behind one address can disagree on a file's validator.
            headers["If-Range"] = version

        def attempt(source: Endpoint) -> Reply:
            return connection.enter_context(self._client.open(source, headers))

        try:
            reply = self._client.first("the rest of a file", [self._source], attempt)
        except UnavailableError:
            return None
        unchanged = self._hashed or _validator(reply.headers) in (version, None)
        continues = reply.headers.get("Content-Range", "").startswith(f"bytes {self.received}-")
        return reply if unchanged and continues else None


def _validator(headers: Mapping[str, str]) -> str | None:
    """Return the value that names this version of a file in an `If-Range` header, which takes no weak `ETag`."""
    if tag := headers.get("ETag"):
        return None if tag.startswith("W/") else tag
    return headers.get("Last-Modified")
