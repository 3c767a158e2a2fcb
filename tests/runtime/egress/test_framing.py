"""The proxy refuses requests that a server could parse differently. The tests reach the proxy over a socket pair."""

import socket
import threading

import pytest
from support.servers.registry import Reply, serving

from envbuild_core.audit.log import AuditLog
from envbuild_runtime.egress.proxy import Egress


@pytest.fixture
def server():
    with serving(lambda _: Reply(200, b"hello")) as running:
        yield running


@pytest.fixture
def client(server, home):
    """A connection to a proxy that allows the server."""
    egress = Egress([server.address], [], home=home, log=AuditLog(home.audit_log))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(60)
        proxy = threading.Thread(target=egress._serve, args=(theirs,), daemon=True)
        proxy.start()
        yield ours
        egress.close()
        proxy.join(60)  # The proxy must be done with its socket before that is closed.


def status_line(client, request):
    client.sendall(request.encode())
    return client.recv(4096).partition(b"\r\n")[0].decode()


def test_a_request_with_one_framing_is_forwarded(client, server):
    request = f"POST {server.url}/ HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: 2\r\n\r\nhi"
    assert status_line(client, request).startswith("HTTP/1.1 200")
    assert [each.body for each in server.requests] == [b"hi"]


def test_a_request_with_both_content_length_and_transfer_encoding_is_refused(client, server):
    head = f"POST {server.url}/ HTTP/1.1\r\nHost: {server.address}\r\nContent-Length: 4\r\nTransfer-Encoding: chunked"
    assert "both Content-Length and Transfer-Encoding" in status_line(client, f"{head}\r\n\r\n0\r\n\r\n")
    assert server.requests == []


def test_a_connect_inside_a_tunnel_is_refused(client, server):
    connect = f"CONNECT {server.address} HTTP/1.1\r\nHost: {server.address}\r\n\r\n"
    assert status_line(client, connect).startswith("HTTP/1.1 200")
    assert "403 envbuild: CONNECT is not allowed inside a tunnel" in status_line(client, connect)
    assert server.requests == []
