"""Requests that leave through the host's own proxy. The tests reach the sandbox's proxy over a socket pair."""

import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
from support.servers.proxy import company_proxy
from support.servers.registry import Reply, serving

from envbuild_core.audit.log import AuditLog
from envbuild_core.net.endpoints import basic
from envbuild_runtime.egress.proxy import Egress


@pytest.fixture
def host_proxy(monkeypatch):
    """The host's proxy, which has a login. Only it can resolve names, and it sends them all to loopback."""
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with company_proxy() as proxy:
        monkeypatch.setenv("https_proxy", f"http://staff:password@{proxy.address}")
        yield proxy


@contextmanager
def connected(allow_hosts, home):
    """Yield an HTTP client that is connected to the proxy of a sandbox with these `allow_hosts`."""
    egress = Egress(allow_hosts, [], home=home, log=AuditLog(home.audit_log))
    ours, theirs = socket.socketpair()
    with ours, theirs, closing(egress):
        ours.settimeout(60)
        serving_thread = threading.Thread(target=egress._serve, args=(theirs,), daemon=True)
        serving_thread.start()
        client = HTTPConnection("proxy.test")
        client.sock = ours
        yield client
        egress.close()
        serving_thread.join(60)


def test_a_package_read_carries_the_indexs_login_and_the_proxys(host_proxy, home, monkeypatch):
    with serving(lambda _: Reply(200, b"listing")) as index:
        address = f"index.test:{index.port}"
        monkeypatch.setenv("ENVBUILD_MIRROR_PYTHON", f"http://me:secret@{address}/simple")
        with connected(["@pypi"], home) as client:
            client.request("GET", f"http://{address}/simple/leaf/")
            assert client.getresponse().read() == b"listing"
    assert index.requests[0].headers["Authorization"] == basic("me", "secret")
    assert basic("staff", "password") in host_proxy.requests[0]
    (record,) = AuditLog(home.audit_log).read()
    assert (record["decision"], record["login"], record["proxy"]) == (
        "allowed",
        "@pypi",
        f"http://{host_proxy.address}",
    )


def test_a_tunnel_is_opened_through_the_hosts_proxy(host_proxy, home):
    with serving(lambda _: Reply()) as server, connected([f"api.test:{server.port}"], home) as client:
        client.request("CONNECT", f"api.test:{server.port}")
        assert client.getresponse().status == 200
    assert host_proxy.requests[0].startswith(f"CONNECT api.test:{server.port} ")
    assert basic("staff", "password") in host_proxy.requests[0]
