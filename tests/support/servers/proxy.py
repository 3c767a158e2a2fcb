"""An HTTP proxy like a company's. It connects every host name to this machine, so nothing leaves loopback."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from support.servers.registry import Server


@contextmanager
def company_proxy():
    """Run the proxy and yield its `Server`, whose `requests` holds each request's line and headers as text."""
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            head = b""
            while not head.endswith(b"\r\n\r\n") and (byte := self.request.recv(1)):
                head += byte
            heads.append(head.decode())
            method, target = head.decode().split()[:2]
            address = urlsplit(f"//{target}" if method == "CONNECT" else target)
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", address.port)) as server:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(head.replace(f"http://{address.netloc}".encode(), b"", 1))
                ends = {server: self.request, self.request: server}
                while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Server(f"127.0.0.1:{proxy.server_address[1]}", heads)
        finally:
            proxy.shutdown()
