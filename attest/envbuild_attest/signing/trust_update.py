"""Refreshing the pinned trust root from a Sigstore instance's TUF repository."""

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


@dataclass(frozen=True)
class Repository:
    url: str
    first_root: str
    """The TUF root that every later one must chain from."""


def repository(home: Home, url: str | None = None, root: Path | None = None) -> Repository:
    """The repository that `url` and `root` name, else the one last updated from, else public Sigstore's."""
    saved = None
    if (file := _choice_file(home)).exists():
        document = parse_object(file.read_bytes(), str(file))
        check_format(str(file), document.get("format"), FORMAT)
        saved = Repository(member(document, "url", str, str(file)), member(document, "root", str, str(file)))
    url = (url or (saved.url if saved else PUBLIC_REPOSITORY)).rstrip("/")
    if not url.startswith(("https://", "http://")):
        raise InputError("a TUF repository's address must start with https:// or http://")
    if root:
        return Repository(url, read_text(root))
    if saved and saved.url == url:
        return saved
    if url != PUBLIC_REPOSITORY:
        raise InputError("a private TUF repository needs its first root", hint="add --root root.json")
    return Repository(url, shipped("root.json").read_text())


def update_trust_root(home: Home, source: Repository) -> bool:
    """Pin the trust root that `source` now publishes, and say whether it is another than the last."""
    (root,) = download(home, source, TRUSTED_ROOT)
    with home.scratch() as scratch:
        (scratch / TRUSTED_ROOT).write_bytes(root)
        try:
            read_trust_root(scratch / TRUSTED_ROOT)
            TrustedRoot.from_file(str(scratch / TRUSTED_ROOT)).get_fulcio_certs()
        except Exception:  # pydantic's, the library's own, and ValueError
            raise EnvbuildError(
                "the repository's trust root cannot be used, so the old one stays", hint="upgrade envbuild"
            ) from None
    choice = {"format": FORMAT, "url": source.url, "root": source.first_root}
    with locked(home.lock_file("trust")):
        pinned = pinned_root(home)
        changed = not pinned.exists() or pinned.read_bytes() != root
        write_atomic(_choice_file(home), json.dumps(choice).encode(), 0o600)
        write_atomic(pinned, root)
    return changed


def download(home: Home, source: Repository, *names: str) -> list[bytes]:
    """Targets that TUF has verified. Its metadata is kept, so that the repository cannot be rolled back."""
    state = pinned_root(home).parent / "tuf" / hex_of(digest_bytes(f"{source.url} {source.first_root}".encode()))[:32]
    state.mkdir(parents=True, exist_ok=True)
    with locked(home.lock_file("trust")), home.scratch() as scratch, http.session() as session:
        try:
            fetcher, first = _Fetcher(session), source.first_root.encode()
            updater = Updater(str(state), source.url, str(scratch), f"{source.url}/targets", fetcher, bootstrap=first)
            return [_target(updater, name) for name in names]
        except DownloadError as error:
            raise NetworkError(
                f"cannot reach the TUF repository: {error}", hint="check the network and the proxy settings"
            ) from None
        except RepositoryError as error:
            raise EnvbuildError(
                f"the TUF repository does not verify: {error}", hint="check this machine's clock, and any --root"
            ) from None


def _target(updater: Updater, name: str) -> bytes:
    target = updater.get_targetinfo(name)
    if target is None or target.length > limits.MAX_TRUST_ROOT_BYTES:
        raise EnvbuildError(f"the TUF repository has no {name} of at most {limits.MAX_TRUST_ROOT_BYTES:,} bytes")
    return Path(updater.download_target(target)).read_bytes()


def _choice_file(home: Home) -> Path:
    return pinned_root(home).with_name("repository.json")


class _Fetcher(FetcherInterface):
    """Downloads with the user's proxies and certificate authorities."""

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
