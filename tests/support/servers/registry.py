"""A real OCI registry on loopback, and a small HTTP server whose answers a test writes itself."""

import base64
import http.client
import json
import re
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

USER, PASSWORD = "pusher", "s3cret: with spaces"


@dataclass
class Request:
    """A request that a `serving` server received."""

    method: str
    path: str
    headers: Message
    body: bytes


@dataclass
class Reply:
    """The response that a `serving` server is to send."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """Drop the connection after this many bytes of the body."""
    later: Iterable[bytes] = ()
    """More of the body. Each piece is sent as soon as the iterable produces it."""


@dataclass
class Server:
    """A running server's `host:port`, and the requests that it has received so far."""

    address: str
    requests: list
    scheme: str = "http"

    @property
    def url(self):
        """The server's address with its scheme."""
        return f"{self.scheme}://{self.address}"

    @property
    def port(self):
        """The port that the server listens on."""
        return int(self.address.rpartition(":")[2])


@contextmanager
def serving(answer, tls=None, *, keep_alive=False):
    """Run an HTTP server on loopback and yield its `Server`.

    It records each `Request`, and sends the `Reply` that `answer` returns for it. It speaks HTTPS if `tls` is a
    server's TLS context.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

        def handle(self):
            with suppress(ConnectionError, ssl.SSLError):
                if self.rfile.peek(1)[:1].isalpha():  # Hang up on a TLS handshake sent to a plain server.
                    super().handle()

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(request := Request(self.command, self.path, self.headers, body))
            reply = answer(request)
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body[: reply.cut_at])
            self.wfile.writelines(reply.later)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_CONNECT = do_TRACE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Server(f"127.0.0.1:{server.server_port}", requests, "https" if tls else "http")
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Registry:
    """A running OCI registry's `host:port`, and the folder in which it stores its data."""

    address: str
    storage: Path

    def blob(self, digest):
        """Return the file in which the registry keeps a blob, so that a test can read or damage it."""
        return self.storage / "docker/registry/v2/blobs/sha256" / digest[7:9] / digest[7:] / "data"

    def forward(self, request):
        """Send a `Request` on to the registry and return its `Reply`. `serving(registry.forward)` is a proxy."""
        connection = http.client.HTTPConnection(self.address, timeout=600)
        try:
            connection.request(request.method, request.path, request.body, dict(request.headers))
            response = connection.getresponse()
            return Reply(response.status, response.read(), dict(response.headers))
        finally:
            connection.close()


@contextmanager
def running_registry(folder, peer, *, auth=None, tls=None):
    """Run the Distribution project's registry, and yield its `Registry`.

    `auth` and `tls` are those sections of its configuration. By default it requires `USER` and `PASSWORD`.
    """
    program = peer("docker-registry")
    if auth is None:
        subprocess.run([peer("htpasswd"), "-Bbc", "-C4", folder / "users", USER, PASSWORD], check=True)
        auth = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
    config = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": "127.0.0.1:0", "secret": "test", **({"tls": tls} if tls else {})},
        **({"auth": auth} if auth else {}),
    }
    (folder / "config.yml").write_text(json.dumps(config))
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen([program, "serve", folder / "config.yml"], env={}, stdout=output, stderr=output)
    try:
        while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)\D", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.02)
        yield Registry(listening[1], folder / "storage")
    finally:
        server.kill()
        server.wait()


def sign_in(folder, address, password=PASSWORD):
    """Save a login in the Docker configuration `folder` as `docker login` would, and return variables to select it."""
    file = folder / "config.json"
    config = json.loads(file.read_text()) if file.exists() else {"auths": {}}
    config["auths"][address] = {"auth": base64.b64encode(f"{USER}:{password}".encode()).decode()}
    folder.mkdir(exist_ok=True)
    file.write_text(json.dumps(config))
    return {"DOCKER_CONFIG": str(folder)}
