"""Downloading a Sigstore instance's trust root, and pinning it for offline verification.

An instance publishes its trust root in a TUF (The Update Framework) repository. TUF's signed metadata proves that a
download is authentic and current, starting from a first root of keys that the host already has. That TUF root is a
different thing from the Sigstore trust root that it protects.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import requests
from sigstore.models import TrustedRoot
from tuf.api.exceptions import DownloadError, DownloadHTTPError, RepositoryError
from tuf.ngclient import FetcherInterface, Updater

from envbuild_attest.evidence.trust import PUBLIC_REPOSITORY, TRUSTED_ROOT, pinned_root, read_trust_root, shipped
from envbuild_core import limits
from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.errors import EnvbuildError, InputError, NetworkError, check_format
from envbuild_core.files import locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.net import http
from envbuild_core.parsing.documents import member, parse_object
from envbuild_core.text import read_text

FORMAT = 1
"""The format version of `repository.json`, which records the repository that the host last updated from."""


@dataclass(frozen=True)
class TufRepository:
    """The address of a TUF repository, and what is needed to trust it."""

    url: str
    first_root: str
    """The text of the TUF `root.json` that every later one must chain from."""


def repository(home: Home, url: str | None = None, root: Path | None = None) -> TufRepository:
    """Return the TUF repository to download from.

    It is the one at `url`, or else the one that the host last updated from, or else public Sigstore's. `root` is the
    file with its first TUF root, which a private repository needs the first time that it is used.
    """
    saved = _saved_repository(home)
    if not url:
        url = saved.url if saved else PUBLIC_REPOSITORY
    url = url.rstrip("/")
    if not url.startswith(("https://", "http://")):
        raise InputError("a TUF repository's address must start with https:// or http://")
    if root:
        return TufRepository(url, read_text(root))
    if saved and saved.url == url:
        return saved
    if url != PUBLIC_REPOSITORY:
        raise InputError("a private TUF repository needs its first root", hint="add --root root.json")
    return TufRepository(url, shipped("root.json").read_text())


def update_trust_root(home: Home, source: TufRepository) -> bool:
    """Pin the trust root that `source` publishes now, and return whether it differs from the one pinned before.

    `source` is remembered for later updates and for keyless signing. If the new trust root cannot be downloaded,
    verified or parsed, the old one stays.
    """
    (root,) = download(home, source, TRUSTED_ROOT)
    with home.scratch() as scratch:
        (scratch / TRUSTED_ROOT).write_bytes(root)
        try:
            read_trust_root(scratch / TRUSTED_ROOT)
            TrustedRoot.from_file(str(scratch / TRUSTED_ROOT)).get_fulcio_certs()
        except Exception:  # The sigstore library raises its own errors, pydantic's and ValueError.
            raise EnvbuildError(
                "the repository's trust root cannot be used, so the old one stays", hint="upgrade envbuild"
            ) from None
    record = {"format": FORMAT, "url": source.url, "root": source.first_root}
    with locked(home.lock_file("trust")):
        pinned = pinned_root(home)
        changed = not pinned.exists() or pinned.read_bytes() != root
        write_atomic(_repository_file(home), json.dumps(record).encode(), 0o600)
        write_atomic(pinned, root)
    return changed


def download(home: Home, source: TufRepository, *names: str) -> list[bytes]:
    """Download the named files from a TUF repository, verify them, and return their contents in the same order.

    TUF's metadata is kept between calls, separately for each address and first root, so that a rollback to older files
    is detected.
    """
    repository_id = hex_of(digest_bytes(f"{source.url} {source.first_root}".encode()))[:32]
    metadata_folder = pinned_root(home).parent / "tuf" / repository_id
    metadata_folder.mkdir(parents=True, exist_ok=True)
    with locked(home.lock_file("trust")), home.scratch() as scratch, http.session() as session:
        try:
            updater = Updater(
                metadata_dir=str(metadata_folder),
                metadata_base_url=source.url,
                target_dir=str(scratch),
                target_base_url=f"{source.url}/targets",
                fetcher=_TufFetcher(session),
                bootstrap=source.first_root.encode(),
            )
            return [_download_target(updater, name) for name in names]
        except DownloadError as error:
            raise NetworkError(
                f"cannot reach the TUF repository: {error}", hint="check the network and the proxy settings"
            ) from None
        except RepositoryError as error:
            raise EnvbuildError(
                f"the TUF repository does not verify: {error}", hint="check this machine's clock, and any --root"
            ) from None


def _download_target(updater: Updater, name: str) -> bytes:
    target = updater.get_targetinfo(name)
    if target is None or target.length > limits.MAX_TRUST_ROOT_BYTES:
        raise EnvbuildError(f"the TUF repository has no {name} of at most {limits.MAX_TRUST_ROOT_BYTES:,} bytes")
    return Path(updater.download_target(target)).read_bytes()


def _saved_repository(home: Home) -> TufRepository | None:
    """Return the repository that the host last updated from, or None before the first update."""
    file = _repository_file(home)
    if not file.exists():
        return None
    document = parse_object(file.read_bytes(), str(file))
    check_format(str(file), document.get("format"), FORMAT)
    return TufRepository(member(document, "url", str, str(file)), member(document, "root", str, str(file)))


def _repository_file(home: Home) -> Path:
    return pinned_root(home).with_name("repository.json")


class _TufFetcher(FetcherInterface):
    """A transport for the TUF client that uses the user's proxies and certificate authorities."""

    def __init__(self, session: requests.Session) -> None:
        self._session = session

    def _fetch(self, url: str) -> Iterator[bytes]:
        response = self._session.get(url, stream=True, timeout=60)
        if not response.ok:
            response.close()
            raise DownloadHTTPError(f"HTTP {response.status_code} for {url.rpartition('/')[2]}", response.status_code)
        return self._chunks(response)

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        try:
            with response:
                yield from response.iter_content(1 << 16)
        except requests.RequestException as error:
            raise DownloadError("a transfer was cut short") from error
