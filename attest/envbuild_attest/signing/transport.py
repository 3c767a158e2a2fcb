"""Making the sigstore library's clients use the user's proxies and certificate authorities.

Each of those clients keeps a bare `urllib3.PoolManager` in its attribute `_http`. That reads none of the environment's
settings, and the library has no option to supply another. So it is replaced here, and pyproject.toml allows only the
versions of the library for which the tests show that this works.
"""

import io
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from sigstore.models import ClientTrustConfig
from sigstore.oidc import Issuer
from sigstore.sign import SigningContext

from envbuild_core.net import http
from envbuild_core.net.registry.reference import is_loopback


class HostTransport(urllib3.PoolManager):
    """A pool manager that sends each request through envbuild's HTTP client.

    It keeps the headers, retries and timeout of `original`, the pool manager that it replaces.
    """

    def __init__(self, original: urllib3.PoolManager) -> None:
        super().__init__(headers=original.headers, **original.connection_pool_kw)

    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> urllib3.BaseHTTPResponse:  # type: ignore[override]
        """Send a request and return its whole response. A failure is raised as urllib3's, which the library expects."""
        host = urlsplit(url).hostname or ""
        try:
            with http.session() as session:
                adapter: Any = session.get_adapter(url)
                # Without `other=0`, an untrusted certificate would be tried again, with pauses that add up to minutes.
                adapter.max_retries = self.connection_pool_kw.get("retries", adapter.max_retries).new(other=0)
                response = session.request(
                    method,
                    url,
                    data=options.get("body"),
                    headers=dict(options.get("headers") or self.headers),
                    auth=lambda request: request,  # Otherwise a login in ~/.netrc would replace the identity token.
                    proxies={"no_proxy": host} if is_loopback(host) else None,
                    timeout=self.connection_pool_kw.get("timeout"),
                    allow_redirects=redirect,
                )
        except requests.RequestException as error:
            raise urllib3.exceptions.HTTPError(f"cannot reach {host}: {http.explain(error)}") from None
        # `requests` has already decompressed the body, so the headers about its encoding no longer apply.
        headers = {name: response.headers[name] for name in ("Content-Type", "Location") if name in response.headers}
        return urllib3.HTTPResponse(io.BytesIO(response.content), headers, response.status_code, reason=response.reason)


class HostIssuer(Issuer):
    """An OpenID provider that is reached through `HostTransport`.

    The base class sends its first request while it is being created, so the pool manager is replaced as it is assigned.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, HostTransport(value) if name == "_http" else value)


def signing_context(config: ClientTrustConfig) -> SigningContext:
    """Return a context whose certificate authority, log and timestamp authorities are reached through the transport."""
    services = config.signing_config
    fulcio, rekor, timestampers = services.get_fulcio(), services.get_tlogs()[0], services.get_tsas()
    clients: list[Any] = [fulcio, rekor, *timestampers]
    for client in clients:
        client._http = HostTransport(client._http)
    return SigningContext(fulcio=fulcio, rekor=rekor, trusted_root=config.trusted_root, tsa_clients=timestampers)
