"""Reading from npm registries."""

import json
from collections.abc import Mapping
from typing import Any

from envbuild_builder.fetch.downloads import Download
from envbuild_builder.fetch.fetcher import Fetcher
from envbuild_builder.fetch.transfer import MirrorError
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.net.indexes import npm_registries


def download_tarball(
    fetcher: Fetcher, what: str, path: str, hashes: Mapping[str, str], size: int | None = None
) -> Download:
    """Download the tarball at `path` from the first of the user's registries for its package that has it."""

    def attempt(registry: Endpoint) -> Download:
        try:
            return fetcher.take(registry.below(path), hashes, size)
        except MirrorError as failure:
            if failure.status != 404:
                raise
        return fetcher.take(_listed_address(fetcher, registry, path), hashes, size)

    return fetcher.client.first(what, fetcher.mirrors(npm_registries).of(path), attempt)


def list_versions(fetcher: Fetcher, registry: Endpoint, name: str) -> dict[str, dict[str, Any]]:
    """Return the `dist` object, with the tarball's address and hash, of each version of a package."""
    return {version: manifest["dist"] for version, manifest in list_manifests(fetcher, registry, name).items()}


def list_manifests(fetcher: Fetcher, registry: Endpoint, name: str) -> dict[str, dict[str, Any]]:
    """Return the part of each version's package.json that installing needs, with its `dist` object."""
    page = registry.link(f"{registry.url}/{name.replace('/', '%2f')}")
    _, body = fetcher.client.read(page, {"Accept": "application/vnd.npm.install-v1+json, application/json;q=0.8"})
    try:
        versions = json.loads(body)["versions"]
        return {version: {**entry, "dist": dict(entry["dist"])} for version, entry in versions.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MirrorError(page, "the answer is not a page of an npm registry") from None


def _listed_address(fetcher: Fetcher, registry: Endpoint, path: str) -> Endpoint:
    """Look a tarball up on its package's page. Some private registries do not keep tarballs at the usual path."""
    name, _, filename = path.partition("/-/")
    version = filename.removesuffix(".tgz")[len(name.rpartition("/")[2]) + 1 :]
    url = str(list_versions(fetcher, registry, name).get(version, {}).get("tarball"))
    if not url.startswith(("https://", "http://")):
        raise MirrorError(registry.below(path), "no such version", status=404)
    return registry.link(url)
