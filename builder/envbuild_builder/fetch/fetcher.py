"""Getting a lock's artifacts into the download cache, from whichever mirror still has them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from envbuild_builder.fetch import mirrors
from envbuild_builder.fetch.downloads import Download, WrongContentError, find_cached, save
from envbuild_builder.fetch.git_archive import archive_commit, split_git_url
from envbuild_builder.fetch.simple_index import list_files
from envbuild_builder.fetch.transfer import Client, MirrorError, UnavailableError
from envbuild_builder.fetch.variables import expand_variables
from envbuild_builder.lock.file import DIRECT_REGISTRIES, Artifact
from envbuild_core import progress
from envbuild_core.errors import InputError, NetworkError, UnsupportedFormatError
from envbuild_core.home import Home
from envbuild_core.net import indexes
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count

T = TypeVar("T")
R = TypeVar("R")

_PARALLEL = 8


def fetch_all(artifacts: Iterable[Artifact], home: Home) -> dict[str, Path]:
    """Each artifact's checked file, by its SHA-256. What is cached needs no network."""
    wanted = {artifact.sha256: artifact for artifact in artifacts}
    with ThreadPoolExecutor() as pool:
        found = dict(zip(wanted, pool.map(lambda sha256: find_cached(sha256, home), wanted), strict=True))
    paths = {sha256: download.path for sha256, download in found.items() if download}
    if missing := sorted((wanted[key] for key in wanted.keys() - paths), key=lambda item: (-item.size, item.path)):
        size = format_size(sum(artifact.size for artifact in missing))
        with progress.step(f"Downloading {count(len(missing), 'file')} ({size})"), Fetcher(home) as fetcher:
            paths |= {download.sha256: download.path for download in fetcher.each(fetcher.fetch, missing)}
    return paths


def adopt(path: Path, artifact: Artifact, home: Home) -> Path:
    """Put a local copy of `artifact`, such as an exported one, in the cache."""
    if found := find_cached(artifact.sha256, home):
        return found.path
    try:
        with path.open("rb") as file:
            return save(iter(lambda: file.read(1 << 20), b""), home, {"sha256": artifact.sha256}, artifact.size).path
    except WrongContentError as error:
        raise InputError(f"{path} is not the locked {artifact.name} {artifact.version}: {error.message}") from None


class Fetcher:
    """The mirrors of one user, and a client for them. Leaving its block ends the transfers under way."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.client = Client()

    def __enter__(self) -> "Fetcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    @cached_property
    def python_indexes(self) -> list[tuple[Endpoint, ...]]:
        return indexes.python_indexes(self.home)

    @cached_property
    def npm_registries(self) -> indexes.NpmRegistries:
        return indexes.npm_registries(self.home)

    @cached_property
    def _debian(self) -> dict[str, tuple[Endpoint, ...]]:
        return mirrors.debian_endpoints(self.home)

    def each(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`work` on every item, in parallel. The first failure ends it."""
        pool = ThreadPoolExecutor(_PARALLEL)
        try:
            futures = [pool.submit(work, item) for item in items]
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                progress.detail(f"{done} of {len(items)}")
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def fetch(self, artifact: Artifact) -> Download:
        what, hashes = f"{artifact.name} {artifact.version}", {"sha256": artifact.sha256}
        if artifact.registry in DIRECT_REGISTRIES and artifact.origin:
            artifact = replace(artifact, origin=expand_variables(artifact.name, artifact.origin, self.home))
        try:
            if artifact.registry == "git":
                return self._from_git(artifact)
            return self.download(what, artifact.registry, artifact.path, hashes, artifact.size, artifact.origin)
        except UnavailableError as error:
            if "wrong hash" in error.message:
                error.hint = (
                    "the mirror does not serve what was locked; try another, and lock again only if you trust it"
                )
            elif error.absent:
                error.hint = f"add a mirror that still has it, or run `envbuild lock --upgrade-package {artifact.name}`"
            raise

    def download(
        self,
        what: str,
        registry: str,
        path: str,
        hashes: Mapping[str, str],
        size: int | None = None,
        origin: str | None = None,
    ) -> Download:
        """The file at `path` of `registry`."""

        def attempt(mirror: Endpoint) -> Download:
            if registry == "python":
                return self.take(self._on_index(mirror, path), hashes, size)
            try:
                return self.take(mirror if registry == "url" else mirror.below(path), hashes, size)
            except MirrorError as failure:
                if registry != "npm" or failure.status != 404:
                    raise
            return self.take(self._in_packument(mirror, path), hashes, size)

        try:
            return self.client.first(what, self._mirrors(registry, path, origin), attempt)
        except UnavailableError as error:
            if registry not in mirrors.DEBIAN_REGISTRIES or not origin:
                raise
            failures = error.failures
        try:
            archives = map(Endpoint.parse, mirrors.snapshot_mirrors(self.home, registry, origin))
            return self.client.first(what, archives, attempt)
        except UnavailableError as error:
            raise UnavailableError(what, failures + error.failures) from None

    def take(self, source: Endpoint, hashes: Mapping[str, str], size: int | None = None) -> Download:
        """One attempt at one address."""
        try:
            with self.client.open(source, {}) as reply:
                return save(reply.chunks, self.home, hashes, size)
        except WrongContentError as error:
            raise MirrorError(source, error.message) from None

    def npm_versions(self, registry: Endpoint, name: str) -> dict[str, dict[str, Any]]:
        """The `dist` table of each version of a package."""
        page = registry.link(f"{registry.url}/{name.replace('/', '%2f')}")
        _, body = self.client.read(page, {"Accept": "application/vnd.npm.install-v1+json, application/json;q=0.8"})
        try:
            return {version: dict(entry["dist"]) for version, entry in json.loads(body)["versions"].items()}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise MirrorError(page, "the answer is not a page of an npm registry") from None

    def _mirrors(self, registry: str, path: str, origin: str | None) -> Sequence[Endpoint]:
        match registry:
            case "debian" | "debian_security":
                return self._debian[registry]
            case "python":
                return [index for group in self.python_indexes for index in group]
            case "npm":
                return self.npm_registries.of(path)
            case "huggingface":
                return [mirrors.hub_endpoint()]
            case "url":
                return [Endpoint.parse(origin)] if origin else []
        raise UnsupportedFormatError(f"the lock names the unknown registry `{registry}`", hint="upgrade envbuild")

    def _on_index(self, index: Endpoint, path: str) -> Endpoint:
        """Each index lays its files out in its own way, so the lock names the package's page and the file."""
        name, _, filename = path.partition("/")
        for file in list_files(self.client, index, name):
            if file.filename == filename:
                return file.source
        raise MirrorError(index.below(f"{name}/"), f"{filename} is not listed", status=404)

    def _in_packument(self, registry: Endpoint, path: str) -> Endpoint:
        """Some private registries keep tarballs elsewhere than at the usual path."""
        name, _, filename = path.partition("/-/")
        version = filename.removesuffix(".tgz")[len(name.rpartition("/")[2]) + 1 :]
        url = str(self.npm_versions(registry, name).get(version, {}).get("tarball"))
        if not url.startswith(("https://", "http://")):
            raise MirrorError(registry.below(path), "no such version", status=404)
        return registry.link(url)

    def _from_git(self, artifact: Artifact) -> Download:
        if not artifact.origin:
            raise InputError(f"the spec no longer says where {artifact.name} comes from", hint="run `envbuild lock`")
        download = archive_commit(split_git_url(artifact.origin)[0], str(artifact.details.get("commit")), self.home)[1]
        if download.sha256 != artifact.sha256:
            raise NetworkError(f"wrong hash: the locked commit of {artifact.name} does not hold what was locked")
        return download
