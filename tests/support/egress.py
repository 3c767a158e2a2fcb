"""A sandbox's proxy on a loopback port, for package clients that run on the host in the place of a guest's."""

import os
import socket
import socketserver
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from envbuild_core.audit.log import AuditLog
from envbuild_core.guest_layout import PROXY_PORT
from envbuild_runtime.egress import guest_setup
from envbuild_runtime.egress.proxy import Egress

_TOOL_VARIABLES = ("GO", "CARGO_", "MAVEN_", "CONDA", "MAMBA", "HF_", "NETRC", "ENVBUILD_MIRROR_CONDA")


def use_unconfigured_user(folder, monkeypatch):
    """Make `folder` the home of a user who has configured no package client, and for whom only `.test` resolves."""
    for name in list(os.environ):
        if name.startswith(_TOOL_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    for name in ("GOROOT", "MAVEN_HOME"):
        monkeypatch.setenv(name, str(folder / "tool"))
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(folder / "token"))
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost") and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return folder


class _Folder:
    """Stands for a guest, whose files are kept below a folder."""

    def __init__(self, root, port):
        self.root, self.port, self.handler = root, port, None

    def serve_proxy(self, handler):
        self.handler = handler

    def moved(self, text):
        """Return `text` with the guest's paths and proxy port replaced by the ones that stand for them."""
        text = text.replace(guest_setup.FOLDER, f"{self.root}{guest_setup.FOLDER}")
        return text.replace(f":{PROXY_PORT}", f":{self.port}").replace(f">{PROXY_PORT}<", f">{self.port}<")

    def write(self, files, *_options, **_keywords):
        for name, data in files.items():
            (path := Path(f"{self.root}{name}")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.moved(data.decode()))


@contextmanager
def proxied(alias, root, home, monkeypatch):
    """Serve a sandbox's proxy, write the guest's files below `root`, and yield the variables for its commands."""
    monkeypatch.setattr(guest_setup, "_write_files", _Folder.write)
    egress = Egress([alias], [], home=home, log=AuditLog(home.audit_log))
    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda sock, *_: guest.handler(sock)) as server,
        closing(egress),
    ):
        guest = _Folder(root, server.server_address[1])
        env = {name: guest.moved(value) for name, value in egress.attach(guest).items()}
        del env["JAVA_TOOL_OPTIONS"]  # It names the guest's own port.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield env | {"PATH": os.environ["PATH"], "HOME": str(root)}
        finally:
            server.shutdown()
