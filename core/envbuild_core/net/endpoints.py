"""Addresses to download from, kept apart from their credentials so that no message or lock can show one."""

import base64
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from envbuild_core.errors import InputError


@dataclass(frozen=True)
class Endpoint:
    """An address to download from, with the credential and the proxy that it needs."""

    url: str
    """The address without any user or password, so it is safe to show."""
    authorization: str | None = field(default=None, repr=False)
    """The value of the `Authorization` header."""
    proxy: str | None = field(default=None, repr=False)
    """The URL of the proxy to go through. It may hold a password."""

    @classmethod
    def parse(cls, url: str, proxy: str | None = None) -> "Endpoint":
        """Parse a URL or a local path, moving any user and password into `authorization`."""
        if "://" not in url and not url.startswith("file:"):
            return cls(Path(url).expanduser().absolute().as_uri())
        try:
            parts = urlsplit(url.rstrip("/"))
            _ = parts.port  # Reading the port is what checks it.
        except ValueError:
            hint = "percent-encode any / ? # [ or ] in its password"
            raise InputError("the address of a mirror or package is not a valid URL", hint=hint) from None
        login, _, host = parts.netloc.rpartition("@")
        user, _, password = login.partition(":")
        authorization = basic(unquote(user), unquote(password)) if login else None
        return cls(parts._replace(netloc=host).geturl(), authorization, proxy)

    @property
    def is_local(self) -> bool:
        """Whether the address is a file or folder on this machine."""
        return self.url.startswith("file:")

    def below(self, path: str) -> "Endpoint":
        """Return the endpoint for `path` under this address, with the same credential and proxy."""
        return replace(self, url=f"{self.url}/{quote(path, safe='/@')}")

    def link(self, url: str) -> "Endpoint":
        """Return the endpoint for a `url` that this one's server linked or redirected to.

        The credential is passed on only if the scheme, host and port are the same.
        """
        same_server = urlsplit(url)[:2] == urlsplit(self.url)[:2]
        target = Endpoint.parse(url, self.proxy)
        if same_server and self.authorization:
            return replace(target, authorization=self.authorization)
        return target


def basic(user: str, password: str) -> str:
    """Return the value of an `Authorization` header for HTTP Basic authentication."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def redact(text: str) -> str:
    """Return `text` without the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
