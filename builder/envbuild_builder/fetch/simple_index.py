"""A package's page on a Python index, in the JSON or the HTML form of the simple repository API."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from envbuild_builder.fetch.transfer import Client, MirrorError
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import Endpoint

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_HEX = re.compile(r"[0-9a-fA-F]{32,128}")
_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,250}")


@dataclass(frozen=True)
class IndexFile:
    filename: str
    source: Endpoint
    hashes: Mapping[str, str]
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False
    """Whether its metadata is served beside it."""


def list_files(client: Client, index: Endpoint, name: str) -> list[IndexFile]:
    page = index.below(f"{name}/")
    folder = Path(unquote(urlsplit(page.url).path))
    if index.is_local and folder.is_dir() and not (folder / "index.html").exists():
        return [IndexFile(path.name, Endpoint(path.as_uri()), {}) for path in sorted(folder.iterdir())]
    reply, body = client.read(page, {"Accept": _ACCEPT})
    try:
        entries = json.loads(body)["files"] if "json" in reply.headers.get("Content-Type", "") else _links(body)
        files = [_file(index, reply.url, entry) for entry in entries]
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError, InputError):
        raise MirrorError(page, "the answer is not a page of a Python index") from None
    return [file for file in files if _FILENAME.fullmatch(file.filename) and index.is_local >= file.source.is_local]


def _file(index: Endpoint, base: str, entry: dict[str, Any]) -> IndexFile:
    url = urldefrag(urljoin(base, entry["url"])).url
    return IndexFile(
        filename=str(entry["filename"]),
        source=index.link(url),
        hashes={name: value.lower() for name, value in entry.get("hashes", {}).items() if _HEX.fullmatch(value)},
        size=size if type(size := entry.get("size")) is int and size > 0 else None,
        requires_python=str(entry.get("requires-python") or "") or None,
        yanked=entry.get("yanked") not in (None, False),
        has_metadata=bool(entry.get("core-metadata") or entry.get("dist-info-metadata")),
    )


def _links(body: bytes) -> list[dict[str, Any]]:
    """An HTML page's anchors, in the shape of the JSON form."""
    entries: list[dict[str, Any]] = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            attributes = {key.removeprefix("data-"): value or "" for key, value in attrs}
            if tag == "a" and (href := attributes.get("href")):
                parts = urlsplit(href)
                algorithm, _, value = parts.fragment.partition("=")
                filename = unquote(parts.path.rpartition("/")[2])
                hashes = {algorithm: value} if value else {}
                entries.append({**attributes, "url": href, "filename": filename, "hashes": hashes})

    Anchors().feed(body.decode(errors="replace"))
    return entries
