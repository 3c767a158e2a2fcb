"""An image's referrers, which are the manifests that name it as their subject.

A registry with OCI's referrers API lists them itself. With any other registry, clients maintain the list as an index
under the fallback tag `sha256-<hex>`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from envbuild_core import limits
from envbuild_core.digests import canonical_json, digest_bytes
from envbuild_core.errors import MalformedError, NetworkError
from envbuild_core.image.manifest import MANIFEST_TYPE
from envbuild_core.net.registry.connection import TransientError
from envbuild_core.net.registry.repository import INDEX_TYPE, RegistryRepository
from envbuild_core.parsing.documents import member, parse_object

Entry = dict[str, Any]
"""One referrer in a list: its descriptor, with its artifact type and annotations. It is untrusted."""

_WHAT = "the registry's list of referrers"
_NO_API = (400, 404, 405, 406, 501)
"""The statuses with which registries that lack the referrers API answer a request for it."""


def list_referrers(repository: RegistryRepository, digest: str) -> list[Entry]:
    """Return the referrers of the image `digest`, from both the API and the fallback tag.

    Both are read because a registry that has gained the API may still list earlier referrers only under the tag.
    """
    return _from_api(repository, digest) + _from_tag(repository, digest)


def add_referrers(
    repository: RegistryRepository, digest: str, manifests: Sequence[dict[str, Any]], outdated: Callable[[Entry], bool]
) -> None:
    """Store `manifests`, whose subject is the image `digest`, and make sure that they are listed.

    If the registry does not list them itself, they are added under the fallback tag, and the entries there for which
    `outdated` is true are dropped. Another push may overwrite that tag at the same moment, so it is read back and, if
    necessary, written again.
    """
    unlisted = []
    for manifest in manifests:
        raw = canonical_json(manifest)
        if "OCI-Subject" not in repository.put_manifest(digest_bytes(raw), raw):
            descriptor = {"mediaType": MANIFEST_TYPE, "digest": digest_bytes(raw), "size": len(raw)}
            unlisted.append(descriptor | {key: manifest[key] for key in ("artifactType", "annotations")})

    def attempt() -> None:
        kept = [entry for entry in _from_tag(repository, digest) if entry not in unlisted and not outdated(entry)]
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": kept + unlisted}
        repository.put_manifest(_fallback_tag(digest), canonical_json(index), INDEX_TYPE)
        listed = _from_tag(repository, digest)
        if any(entry not in listed for entry in unlisted):
            raise TransientError(f"another push keeps replacing the tag {_fallback_tag(digest)}")

    if unlisted:
        repository.retrying(attempt)


def annotation(entry: Entry, name: str) -> str:
    """Return an entry's annotation `name`, or an empty string if it is missing or is not a string."""
    annotations = entry.get("annotations")
    value = annotations.get(name) if isinstance(annotations, dict) else None
    return value if isinstance(value, str) else ""


def _from_api(repository: RegistryRepository, digest: str) -> list[Entry]:
    """Return the entries on every page of the referrers API, or none if the registry lacks that API."""
    entries: list[Entry] = []
    url: str | None = f"referrers/{digest}"

    def read_page() -> str | None:
        """Add the entries on the page at `url`, and return the next page's address if there is one."""
        with repository.request("GET", url or "", accept=(200, *_NO_API), headers={"Accept": INDEX_TYPE}) as response:
            if response.status_code != 200 or not response.headers.get("Content-Type", "").startswith(INDEX_TYPE):
                if entries:
                    raise NetworkError(f"{_WHAT} ends before its last page")
                return None
            entries.extend(_entries(repository.read(response, limits.MAX_REGISTRY_REPLY_BYTES)))
            following = response.links.get("next")
            return repository.location(response, following["url"]) if following else None

    for _ in range(limits.MAX_REFERRER_PAGES):
        if not (url := repository.retrying(read_page)):
            return entries
    raise MalformedError(f"{_WHAT} is over the limit of {limits.MAX_REFERRER_PAGES} pages")


def _from_tag(repository: RegistryRepository, digest: str) -> list[Entry]:
    raw = repository.get_manifest(_fallback_tag(digest), limits.MAX_REGISTRY_REPLY_BYTES)
    return [] if raw is None else _entries(raw)


def _entries(raw: bytes) -> list[Entry]:
    document = parse_object(raw, _WHAT)
    if document.get("manifests", ()) is None:  # Some registries write an empty list as null.
        return []
    return [entry for entry in member(document, "manifests", list, _WHAT) if isinstance(entry, dict)]


def _fallback_tag(digest: str) -> str:
    return digest.replace(":", "-")
