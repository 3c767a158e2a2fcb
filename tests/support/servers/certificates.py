"""A company's own certificate authority, and servers that speak TLS under it."""

from envbuild_runtime.egress.authority import Authority
from envbuild_runtime.egress.rules import Destination


class Company:
    def __init__(self, folder):
        self._authority = Authority()
        self.file = folder / "company-ca.pem"
        self.file.write_bytes(self._authority.certificate)

    def context(self, host="127.0.0.1"):
        return self._authority.server_context(Destination(host, 443))
