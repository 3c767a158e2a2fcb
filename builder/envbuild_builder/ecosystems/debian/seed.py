"""The seed: the static busybox that unpacks every other tool of the build.

Nix cannot open a `.deb` by itself, so the program is extracted here. Nix accepts it only if it has the hash in the
lock.
"""

import hashlib
import io
import lzma
import tarfile
from collections.abc import Iterable
from pathlib import Path

from envbuild_builder.ecosystems.debian.entries import DebianArtifact
from envbuild_builder.ecosystems.entries import Artifact
from envbuild_core.errors import MalformedError

SEED_PACKAGE = "busybox-static"
SEED_NAME = "envbuild-seed"

_AR_MAGIC_BYTES, _AR_HEADER_BYTES = 8, 60


def find_seed(artifacts: Iterable[Artifact]) -> DebianArtifact:
    """Return the Debian package among `artifacts` that the seed is taken from."""
    debs = (artifact for artifact in artifacts if isinstance(artifact, DebianArtifact))
    return next(deb for deb in debs if deb.name == SEED_PACKAGE and "tools" in deb.roles)


def seed_hash(deb: Path) -> str:
    """Return the hash that Nix gives the folder that `write_seed` makes: the SHA-256 of its Nix archive (NAR)."""
    entry = ["(", "type", "regular", "executable", "", "contents", _busybox(deb), ")"]
    digest = hashlib.sha256()
    for token in ["nix-archive-1", "(", "type", "directory", "entry", "(", "name", "busybox", "node", *entry, ")", ")"]:
        data = token.encode() if isinstance(token, str) else token
        assert isinstance(data, bytes)
        digest.update(len(data).to_bytes(8, "little") + data + bytes(-len(data) % 8))
    return digest.hexdigest()


def write_seed(deb: Path, parent: Path) -> Path:
    """Extract busybox from its package into a new folder under `parent`, and return that folder."""
    folder = parent / SEED_NAME
    folder.mkdir()
    (folder / "busybox").write_bytes(_busybox(deb))
    (folder / "busybox").chmod(0o755)
    return folder


def _busybox(deb: Path) -> bytes:
    """Return the program's bytes. A `.deb` is an `ar` archive, whose member `data.tar` holds the files."""
    data, at = deb.read_bytes(), _AR_MAGIC_BYTES
    try:
        while not data.startswith(b"data.tar", at):
            size = int(data[at + 48 : at + 58])
            at += _AR_HEADER_BYTES + abs(size) + size % 2
        with tarfile.open(fileobj=io.BytesIO(data[at + _AR_HEADER_BYTES :])) as archive:
            if file := archive.extractfile("./usr/bin/busybox"):
                return file.read()
    except (ValueError, KeyError, EOFError, lzma.LZMAError, tarfile.TarError):
        pass
    raise MalformedError("the locked busybox-static package holds no /usr/bin/busybox")
