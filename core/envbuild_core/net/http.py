"""The HTTP client for everything that downloads: timeouts, retries, proxies and company certificate authorities."""

import os
import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from envbuild_core import __version__
from envbuild_core.net.endpoints import redact

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

_CONNECT_AND_READ_SECONDS = (20, 180)
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


def session(*, retries: int = 3, ca_files: Iterable[str] = ()) -> requests.Session:
    """It trusts the system's authorities, those that the usual variables name, and `ca_files`."""
    named = (requests.utils.DEFAULT_CA_BUNDLE_PATH, *map(os.environ.get, _CA_VARIABLES), *ca_files)
    retry = Retry(
        total=retries,
        backoff_factor=0.5,
        status_forcelist=TRANSIENT_STATUSES,
        respect_retry_after_header=False,
        raise_on_status=False,
    )
    adapter = _Adapter(tuple(dict.fromkeys(filter(None, named))), retry)
    client = requests.Session()
    client.headers["User-Agent"] = f"envbuild/{__version__}"
    client.mount("https://", adapter)
    client.mount("http://", adapter)
    return client


def explain(error: BaseException) -> str:
    """The cause of a failed request in a few words, without the layers that the libraries wrap it in."""
    through = "through the proxy: " if isinstance(error, requests.exceptions.ProxyError) else ""
    while isinstance(inner := error.__cause__ or error.__context__ or next(iter(error.args), None), BaseException):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); set SSL_CERT_FILE to your company's authority"
    return through + redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)


class _Adapter(HTTPAdapter):
    def __init__(self, ca_files: tuple[str, ...], retry: Retry) -> None:
        self._ca_files = ca_files
        super().__init__(max_retries=retry, pool_maxsize=16)

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = options.get("timeout") or _CONNECT_AND_READ_SECONDS
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True, cert)
        return host, {"ssl_context": _context(self._ca_files)} if host["scheme"] == "https" else {}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The shared context verifies. The base class would load its own bundle into it for each connection."""


@cache
def _context(ca_files: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in ca_files:
        with suppress(OSError):  # a stale variable must not stop downloads that the other authorities cover
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    return context
