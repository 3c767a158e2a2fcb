"""Listing a package's files on a Python index, by the simple repository API in JSON (PEP 691) or HTML (PEP 503)."""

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
    """A wheel or source distribution that an index lists, with what the index says about it."""

    filename: str
    source: Endpoint
    hashes: Mapping[str, str]
    """The file's digests in lower-case hex, by algorithm. An index may give none."""
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False
    """Whether the index says that it serves the file's metadata separately, at its URL plus `.metadata` (PEP 658)."""


def list_files(client: Client, index: Endpoint, name: str) -> list[IndexFile]:
    """Return the files that `index` has for the package `name`, which must be normalised.

    A local index may be a plain folder of files for each package, with no page. The page is untrusted, so files with
    unsafe names are left out, as are local files that a remote index points to. Raises `MirrorError` if the page cannot
    be fetched or parsed.
    """
    page = index.below(f"{name}/")
    folder = Path(unquote(urlsplit(page.url).path))
    if index.is_local and folder.is_dir() and not (folder / "index.html").exists():
        return [IndexFile(path.name, Endpoint(path.as_uri()), {}) for path in sorted(folder.iterdir())]
    reply, body = client.read(page, {"Accept": _ACCEPT})
    try:
        is_json = "json" in reply.headers.get("Content-Type", "")
        entries = json.loads(body)["files"] if is_json else _html_entries(body)
        files = [_index_file(index, reply.url, entry) for entry in entries]
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError, RecursionError, InputError):
        raise MirrorError(page, "the answer is not a page of a Python index") from None
    if not index.is_local:
        files = [file for file in files if not file.source.is_local]
    return [file for file in files if _FILENAME.fullmatch(file.filename)]


def _index_file(index: Endpoint, page_url: str, entry: dict[str, Any]) -> IndexFile:
    url = urldefrag(urljoin(page_url, entry["url"])).url
    size = entry.get("size")
    return IndexFile(
        filename=str(entry["filename"]),
        source=index.link(url),
        hashes={name: value.lower() for name, value in entry.get("hashes", {}).items() if _HEX.fullmatch(value)},
        size=size if type(size) is int and size > 0 else None,
        requires_python=str(entry.get("requires-python") or "") or None,
        yanked=entry.get("yanked") not in (None, False),
        has_metadata=bool(entry.get("core-metadata") or entry.get("dist-info-metadata")),
    )


def _html_entries(body: bytes) -> list[dict[str, Any]]:
    parser = _IndexPageParser()
    parser.feed(body.decode(errors="replace"))
    return parser.entries


class _IndexPageParser(HTMLParser):
    """Collects the links of an HTML page in `entries`, each in the shape that a file has in the JSON form."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[dict[str, Any]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Record a link. Its `data-` attributes have the names of the JSON form's keys, and its fragment is a hash."""
        attributes = {key.removeprefix("data-"): value or "" for key, value in attrs}
        if tag == "a" and (href := attributes.get("href")):
            parts = urlsplit(href)
            algorithm, _, value = parts.fragment.partition("=")
            filename = unquote(parts.path.rpartition("/")[2])
            hashes = {algorithm: value} if value else {}
            self.entries.append({**attributes, "url": href, "filename": filename, "hashes": hashes})
