"""Credentials that the proxy adds to requests, so that the guest can use them and never holds them."""

import base64
import binascii
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from envbuild_core.errors import InputError
from envbuild_core.parsing.hosts import HostPattern
from envbuild_runtime.egress.rules import Denied, Destination

Headers = list[tuple[bytes, bytes]]

_SECRET = re.compile(r"(?P<name>[A-Za-z_][A-Za-z0-9_]*)@(?P<host>[^@]+)")
_HEADER_VALUE = re.compile(rb"[^\x00-\x1f\x7f]+")


@dataclass(frozen=True)
class Secret:
    name: str
    host: HostPattern
    placeholder: str
    value: bytes = field(repr=False)


@dataclass(frozen=True)
class Login:
    """What a private package index wants. It is only ever used to read packages."""

    alias: str
    destination: Destination
    is_tls: bool
    reads: re.Pattern[str]
    """Matches the decoded path of each request that lists a package's versions or downloads one of its files."""
    authorization: str = field(repr=False)

    def covers(self, method: bytes, path: str) -> bool:
        plain = unquote(path.partition("?")[0])
        # A server may decode a path twice, or cut it at one of these, and so be asked for something else.
        is_ambiguous = re.search(r"[%;#?\\\x00-\x20]|/\.", plain)
        return method in (b"GET", b"HEAD") and not is_ambiguous and self.reads.fullmatch(plain) is not None


def read_secrets(given: Iterable[str]) -> list[Secret]:
    """From `NAME@HOST`, with the host's own `$NAME`. A name has one placeholder, however many hosts it is for."""
    secrets: list[Secret] = []
    placeholders: dict[str, str] = {}
    for text in given:
        if not (match := _SECRET.fullmatch(text)):
            # What was typed is not repeated: it may be the value.
            raise InputError("a secret must be given as NAME@HOST", hint="for example API_KEY@api.example.com")
        name = match["name"]
        value = os.fsencode(os.environ.get(name, "")).strip()
        if not value:
            raise InputError(f"the secret ${name} is not set on this host", hint=f"export {name} first")
        if not _HEADER_VALUE.fullmatch(value):
            raise InputError(f"the secret ${name} has a line break or a control character, so no header can hold it")
        placeholder = placeholders.setdefault(name, f"envbuild-placeholder-{os.urandom(16).hex()}")
        secrets.append(Secret(name, HostPattern.parse(match["host"]), placeholder, value))
    return secrets


def fill_in(headers: Headers, secrets: Sequence[Secret], *, is_tls: bool) -> tuple[Headers, list[str]]:
    """`headers` with values in place of placeholders, and the names of the secrets that went in."""
    used: dict[str, None] = {}

    def filled(text: bytes) -> bytes:
        for secret in secrets:
            if secret.placeholder.encode() in text:
                if not is_tls:
                    raise Denied(f"the secret ${secret.name} is only sent over HTTPS")
                used[secret.name] = None
                text = text.replace(secret.placeholder.encode(), secret.value)
        return text

    def header(name: bytes, value: bytes) -> bytes:
        if name.lower() == b"authorization" and value[:6].lower() == b"basic ":
            try:
                login = base64.b64decode(value[6:].strip(), validate=True)
            except binascii.Error:
                return filled(value)
            return value[:6] + base64.b64encode(filled(login))
        return filled(value)

    return [(name, header(name, value)) for name, value in headers], list(used)
