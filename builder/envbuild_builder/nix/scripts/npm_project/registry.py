"""An npm registry on the build's own loopback, which has the locked tarballs and nothing else."""

import gzip
import io
import json
import tarfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

ADDRESS = ("127.0.0.1", 4873)
"""The build has a network of its own, so the port is free. It is fixed so that it cannot make two builds differ."""


class TarballServer(ThreadingHTTPServer):
    """The server. Managers open many connections at once."""

    request_queue_size = 512
    tarballs: Mapping[str, Path]
    placeholders: bool


class TarballHandler(BaseHTTPRequestHandler):
    """Answers the requests of one connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: TarballServer

    def do_GET(self) -> None:
        """Send a tarball. Any other request means that the lock does not decide the installation."""
        name, separator, filename = unquote(self.path).lstrip("/").partition("/-/")
        file = self.server.tarballs.get(f"{name}/-/{filename.rpartition('/')[2]}")
        if not file and not (separator and self.server.placeholders):
            self.send_error(404, "Not in the lock")
            return
        body = file.read_bytes() if file else placeholder(name, filename)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. The manager reports what it could not get."""


def placeholder(name: str, filename: str) -> bytes:
    """Return the tarball of an empty package that is for no platform.

    Yarn 1 fetches even the packages for other platforms, only to skip them. Those are not locked, so it gets these.
    """
    version = filename.removesuffix(".tgz").removeprefix(f"{name.rpartition('/')[2]}-")
    manifest = json.dumps({"name": name, "version": version, "os": ["none"]}).encode()
    entry = tarfile.TarInfo("package/package.json")
    entry.size = len(manifest)
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(manifest))
    return gzip.compress(stream.getvalue(), mtime=0)


@contextmanager
def serving(tarballs: Mapping[str, Path], *, placeholders: bool) -> Iterator[str]:
    """Serve `tarballs`, each at its path, and yield the registry's address."""
    with TarballServer(ADDRESS, TarballHandler) as server:
        server.tarballs, server.placeholders = tarballs, placeholders
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{ADDRESS[0]}:{ADDRESS[1]}"
        finally:
            server.shutdown()
