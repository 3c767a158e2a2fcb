"""HTTP requests to one repository of a registry, with authentication, redirects and retries."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import IO, Any, Self, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from envbuild_core import limits, progress
from envbuild_core.errors import MalformedError, NetworkError
from envbuild_core.net import http
from envbuild_core.net.registry.credentials import Credential, find_credential
from envbuild_core.net.registry.reference import RegistryReference, is_loopback
from envbuild_core.net.registry.refusals import RequestRefusedError, TransientError, explanation
from envbuild_core.parsing.documents import parse_object

INSECURE_VARIABLE = "ENVBUILD_INSECURE_REGISTRIES"

T = TypeVar("T")

_ATTEMPTS = 5
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 60
_MAX_REDIRECTS = 10
_READ_BYTES = 256 << 10
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]+))')
_TOKEN = re.compile(r"[!-~]+")


class RegistryConnection:
    """A session with one repository, to be used in a `with` block.

    It signs in when the registry first asks for that. With `write`, it requests permission to push as well as to pull.
    """

    def __init__(self, reference: RegistryReference, *, write: bool) -> None:
        self.reference = reference
        self._scope = f"repository:{reference.repository}:{'pull,push' if write else 'pull'}"
        self._session = http.session(retries=0)
        self._authorization: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` and return its result, retrying with exponential backoff after a `TransientError`."""
        for number in range(_ATTEMPTS - 1):
            try:
                return attempt()
            except TransientError as error:
                progress.detail(f"{error.message}; trying again")
                time.sleep(min(max(error.pause, _FIRST_PAUSE_SECONDS * 2**number), _LONGEST_PAUSE_SECONDS))
        return attempt()

    def request(
        self,
        method: str,
        path: str,
        *,
        accept: Collection[int] = (200,),
        headers: Mapping[str, str] | None = None,
        body: bytes | IO[bytes] | None = None,
    ) -> requests.Response:
        """Send one request, signing in if necessary, and return the response for the caller to close.

        `path` is relative to the repository, or is an address from `location`. A status that is not in `accept` raises
        `NetworkError`. Nothing is retried here, so wrap the call in `retrying`.
        """
        url = urljoin(f"{self._base}/v2/{self.reference.repository}/", path)
        response = self._follow(method, url, headers or {}, body)
        if response.status_code == 401 and self._is_own(response.url):
            with response:
                self._sign_in(response.headers.get("WWW-Authenticate", ""))
            response = self._follow(method, url, headers or {}, body)
        if response.status_code not in accept:
            raise self._failure(response)
        return response

    def chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield a response's body in pieces, and then close the response."""
        try:
            with response:
                yield from response.iter_content(_READ_BYTES)
        except requests.RequestException as error:
            raise TransientError(f"a transfer from {self.reference.registry} was cut short") from error

    def read(self, response: requests.Response, limit: int) -> bytes:
        """Return a response's whole body, or raise `MalformedError` if it is over `limit` bytes."""
        data = bytearray()
        for chunk in self.chunks(response):
            data += chunk
            if len(data) > limit:
                raise MalformedError(f"a reply from {self.reference.registry} is over the limit of {limit:,} bytes")
        return bytes(data)

    def location(self, response: requests.Response, address: str) -> str:
        """Return the absolute URL of an `address` that `response` points to, refusing a downgrade from HTTPS."""
        with suppress(ValueError):
            url = urljoin(response.url, address)
            if address and urlsplit(url).scheme in ("https", urlsplit(self._base).scheme):
                return url
        raise NetworkError(f"{self.reference.registry} points to an address that is missing, invalid or not HTTPS")

    @cached_property
    def _base(self) -> str:
        """The registry's scheme and host.

        The scheme is HTTPS, unless the registry is on loopback or is listed as insecure, and turns out not to speak it.
        """
        endpoint = self.reference.endpoint
        insecure = os.environ.get(INSECURE_VARIABLE, "").lower().replace(",", " ").split()
        if self.reference.registry in insecure or is_loopback(urlsplit(f"//{endpoint}").hostname or ""):
            try:
                self._send("GET", f"https://{endpoint}/v2/", {}, None).close()
            except TransientError:
                return f"http://{endpoint}"
        return f"https://{endpoint}"

    @cached_property
    def _credential(self) -> Credential | None:
        return find_credential(self.reference.registry)

    def _is_own(self, url: str) -> bool:
        """Return whether `url` has the registry's own scheme, host and port."""
        given, own = urlsplit(url), urlsplit(self._base)
        default = ":443" if own.scheme == "https" else ":80"
        hosts = {each.netloc.lower().removesuffix(default) for each in (given, own)}
        return given.scheme == own.scheme and len(hosts) == 1

    def _follow(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | IO[bytes] | None
    ) -> requests.Response:
        """Send a request and follow its redirects, sending the credential only to the registry itself."""
        for _ in range(_MAX_REDIRECTS):
            own = {"Authorization": self._authorization} if self._authorization and self._is_own(url) else {}
            if body is not None and not isinstance(body, bytes):
                body.seek(0)
            response = self._send(method, url, {**headers, **own}, body)
            if not response.is_redirect:
                return response
            response.close()
            url = self.location(response, response.headers["Location"])
        raise NetworkError(f"{self.reference.registry} redirects without end")

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: Any, **query: str) -> requests.Response:
        """Send exactly one HTTP request.

        It goes straight to the session's adapter, because the session itself would add a login from `~/.netrc`, and
        would read a redirect's body without any bound.
        """
        host = urlsplit(url).hostname or ""
        headers = {"User-Agent": str(self._session.headers["User-Agent"]), "Accept-Encoding": "identity", **headers}
        try:
            request = requests.Request(method, url, headers, data=body, params=query).prepare()
            proxies = {} if is_loopback(host) else requests.utils.get_environ_proxies(url)
            return self._session.get_adapter(url).send(request, stream=True, proxies=proxies)
        except (requests.RequestException, urllib3.exceptions.HTTPError, UnicodeError) as error:
            message = f"cannot reach {host}: {http.explain(error)}"
            if isinstance(error, ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NetworkError(message) from None
            if isinstance(error, requests.exceptions.SSLError):
                message += f"; if it speaks plain HTTP, name it in {INSECURE_VARIABLE}"
            raise TransientError(message) from None

    def _sign_in(self, challenge: str) -> None:
        """Answer a `WWW-Authenticate` challenge by setting the credential that later requests send."""
        scheme, _, rest = challenge.strip().partition(" ")
        if scheme.lower() == "bearer":
            parameters = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(rest)}
            self._authorization = "Bearer " + self._token(parameters)
        elif self._credential:
            self._authorization = self._credential.basic

    def _token(self, challenge: Mapping[str, str]) -> str:
        """Return a bearer token from the token service that the challenge names."""
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", f"{urlsplit(self._base).scheme}://")) or not _is_url(realm):
            raise NetworkError(f"{self.reference.registry} names a token service that is invalid or not HTTPS")
        query = {"service": challenge.get("service", ""), "scope": self._scope}
        credential = self._credential
        if credential and credential.refresh_token:
            form = {"grant_type": "refresh_token", "refresh_token": credential.refresh_token, "client_id": "envbuild"}
            response = self._send("POST", realm, {}, query | form)
        else:
            headers = {"Authorization": credential.basic} if credential else {}
            response = self._send("GET", realm, headers, None, **query)
        if response.status_code != 200:
            raise self._failure(response)
        reply = parse_object(self.read(response, limits.MAX_REGISTRY_REPLY_BYTES), "the token service's reply")
        token = reply.get("token") or reply.get("access_token")
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise NetworkError(f"the token service of {self.reference.registry} gave no token")
        return token

    def _failure(self, response: requests.Response) -> NetworkError:
        """Close a response that has an unexpected status, and return the error that describes it."""
        status, registry = response.status_code, self.reference.registry
        body = b""
        with suppress(NetworkError, MalformedError):
            body = self.read(response, limits.MAX_REGISTRY_REPLY_BYTES)
        response.close()
        said = explanation(body, response.headers.get("Content-Type", ""))
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and not said:  # A proxy's answer is usually a web page.
            said = "that is over its size limit"
        if said:
            said = f": {said}"
        if status in http.TRANSIENT_STATUSES:
            pause = response.headers.get("Retry-After", "")
            return TransientError(f"{registry} answered {status}{said}", int(pause[:6]) if pause.isdecimal() else 0)
        if status in (401, 403):
            who = "your credentials" if self._credential else "anyone who has not signed in"
            return RequestRefusedError(
                f"{registry} denies {self.reference.repository} to {who}{said}",
                status,
                hint=f"check the repository's name, and sign in with `docker login {registry}`",
            )
        return RequestRefusedError(f"{registry} answered {status}{said}", status)


def _is_url(text: str) -> bool:
    try:
        return bool(urlsplit(text).hostname)
    except ValueError:
        return False
