"""An image's referrers, which are the manifests that name it as their subject.

A registry with OCI's referrers API lists them itself. With any other registry, clients maintain the list as an index
under the fallback tag `sha256-<hex>`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from envbuild_core import limits, progress
from envbuild_core.digests import canonical_json, digest_bytes
from envbuild_core.errors import MalformedError, NetworkError
from envbuild_core.image.manifest import MANIFEST_TYPE, Descriptor
from envbuild_core.net.registry.refusals import TransientError
from envbuild_core.net.registry.repository import INDEX_TYPE, RegistryRepository
from envbuild_core.parsing.documents import member, parse_object

Entry = dict[str, Any]
"""One referrer in a list: its descriptor, with its artifact type and annotations. It is untrusted."""

EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
"""The media type of the config of a manifest that needs none."""

_WHAT = "the registry's list of referrers"
_NO_API = (400, 404, 405, 406, 501)
"""The statuses with which registries that lack the referrers API answer a request for it."""


def list_referrers(repository: RegistryRepository, digest: str, artifact_type: str) -> list[Entry]:
    """Return the referrers of the image `digest`, from both the API and the fallback tag.

    Both are read because a registry that has gained the API may still list earlier referrers only under the tag. Some
    registries list referrers without their annotations. For those that may be of `artifact_type`, the annotations are
    then read from their manifests.
    """
    entries = (_from_api(repository, digest) or []) + _from_tag(repository, digest)
    annotated = [entry for entry in entries if entry.get("annotations")]
    known = {str(entry.get("digest")) for entry in annotated}
    # A registry that predates artifact types reports the type of the manifest's config instead, or none.
    possible_types = (artifact_type, EMPTY_TYPE, "", None)
    others = {str(entry.get("digest")): entry for entry in entries if entry.get("artifactType") in possible_types}
    bare = [entry for key, entry in others.items() if key not in known]
    if len(bare) > limits.MAX_BARE_REFERRERS:
        progress.warn(f"{_WHAT} has no annotations, and only its last {limits.MAX_BARE_REFERRERS:,} entries are read")
    return annotated + [_with_annotations(repository, entry) for entry in bare[-limits.MAX_BARE_REFERRERS :]]


def add_referrers(
    repository: RegistryRepository, digest: str, manifests: Sequence[dict[str, Any]], outdated: Callable[[Entry], bool]
) -> None:
    """Store `manifests`, whose subject is the image `digest`, and make sure that they are listed.

    A registry's claim to list them, the header `OCI-Subject`, is checked by reading its list. Those that are not there
    with their annotations are added under the fallback tag, and the entries there for which `outdated` is true are
    dropped. Another push may overwrite that tag at the same moment, so it is read back and written again if need be.
    """
    unlisted: list[Entry] = []
    promised: list[Entry] = []
    for manifest in manifests:
        raw = canonical_json(manifest)
        entry = Descriptor(MANIFEST_TYPE, digest_bytes(raw), len(raw)).to_json()
        entry |= {key: manifest[key] for key in ("artifactType", "annotations")}
        headers = repository.put_manifest(digest_bytes(raw), raw)
        (promised if "OCI-Subject" in headers else unlisted).append(entry)
    if promised:
        unlisted += _missing_from_api(repository, digest, promised)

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


def _with_annotations(repository: RegistryRepository, entry: Entry) -> Entry:
    """Return `entry` with the annotations of its manifest, or as it is if that manifest is gone or malformed."""
    with suppress(MalformedError):
        if raw := repository.get_manifest(Descriptor.parse(entry, _WHAT).digest):
            return entry | {"annotations": parse_object(raw, _WHAT).get("annotations")}
    return entry


def _missing_from_api(repository: RegistryRepository, digest: str, entries: Sequence[Entry]) -> list[Entry]:
    """Return those of `entries` that the referrers API does not list with their annotations.

    A registry may take a moment to list what it has just been given, so a list that lacks one is read again.
    """
    listed: dict[str, Entry] = {}

    def attempt() -> None:
        found = _from_api(repository, digest)
        listed.update({str(entry.get("digest")): entry for entry in found or ()})
        if found is not None and any(entry["digest"] not in listed for entry in entries):
            raise TransientError(f"{_WHAT} is not up to date")

    with suppress(TransientError):
        repository.retrying(attempt)

    def is_listed(entry: Entry) -> bool:
        theirs = listed.get(entry["digest"], {})
        return all(annotation(theirs, name) == value for name, value in entry["annotations"].items())

    return [entry for entry in entries if not is_listed(entry)]


def _from_api(repository: RegistryRepository, digest: str) -> list[Entry] | None:
    """Return the entries on every page of the referrers API, or None if the registry lacks that API."""
    entries: list[Entry] = []
    has_api = False
    url: str | None = f"referrers/{digest}"

    def read_page() -> str | None:
        """Add the entries on the page at `url`, and return the next page's address if there is one."""
        nonlocal has_api
        with repository.request("GET", url or "", accept=(200, *_NO_API), headers={"Accept": INDEX_TYPE}) as response:
            if response.status_code != 200 or not response.headers.get("Content-Type", "").startswith(INDEX_TYPE):
                if entries:
                    raise NetworkError(f"{_WHAT} ends before its last page")
                return None
            has_api = True
            entries.extend(_entries(repository.read(response, limits.MAX_REGISTRY_REPLY_BYTES)))
            following = response.links.get("next")
            return repository.location(response, following["url"]) if following else None

    for _ in range(limits.MAX_REFERRER_PAGES):
        if not (url := repository.retrying(read_page)):
            return entries if has_api else None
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
