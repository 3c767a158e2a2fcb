"""Addresses to download from, kept apart from their credentials so that no message or lock can show one."""

import base64
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from envbuild_core.errors import InputError


@dataclass(frozen=True)
class Endpoint:
    """An address and how to reach it. `url` holds no credential, so it may be shown."""

    url: str
    authorization: str | None = field(default=None, repr=False)
    proxy: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, proxy: str | None = None) -> "Endpoint":
        """From a URL that may hold a user and password, or from a local path."""
        if "://" not in url and not url.startswith("file:"):
            return cls(Path(url).expanduser().absolute().as_uri())
        try:
            parts = urlsplit(url.rstrip("/"))
            _ = parts.port
        except ValueError:
            hint = "percent-encode any / ? # [ or ] in its password"
            raise InputError("the address of a mirror or package is not a valid URL", hint=hint) from None
        login, _, host = parts.netloc.rpartition("@")
        user, _, password = login.partition(":")
        authorization = basic(unquote(user), unquote(password)) if login else None
        return cls(parts._replace(netloc=host).geturl(), authorization, proxy)

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")

    def below(self, path: str) -> "Endpoint":
        return replace(self, url=f"{self.url}/{quote(path, safe='/@')}")

    def link(self, url: str) -> "Endpoint":
        """An address that this one has pointed to. The credential goes only to the server that it is for."""
        same = urlsplit(url)[:2] == urlsplit(self.url)[:2]
        target = Endpoint.parse(url, self.proxy)
        return replace(target, authorization=self.authorization) if same and self.authorization else target


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def redact(text: str) -> str:
    """`text` without the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
