"""A private certificate authority, like a company's, for test servers that speak TLS."""

from envbuild_runtime.egress.authority import Authority
from envbuild_runtime.egress.rules import Destination


class Company:
    """A new certificate authority. `file` is its certificate, for clients to trust."""

    def __init__(self, folder):
        self._authority = Authority()
        self.file = folder / "company-ca.pem"
        self.file.write_bytes(self._authority.certificate)

    def context(self, host="127.0.0.1"):
        """Return a server's TLS context, with a certificate for `host` that this authority issued."""
        return self._authority.server_context(Destination(host, 443))
