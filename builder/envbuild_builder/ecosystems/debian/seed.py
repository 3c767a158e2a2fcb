"""The seed: the static busybox that unpacks every other tool.

Nix cannot open a `.deb` by itself, so the file is taken out here. Nix accepts it only under the hash in the lock.
"""

import hashlib
import io
import lzma
import tarfile
from pathlib import Path

from envbuild_core.errors import MalformedError

SEED_NAME = "envbuild-seed"

_AR_MAGIC_BYTES, _AR_HEADER_BYTES = 8, 60


def seed_hash(deb: Path) -> str:
    """The SHA-256 of the Nix archive of the folder that `write_seed` makes."""
    entry = ["(", "type", "regular", "executable", "", "contents", _busybox(deb), ")"]
    digest = hashlib.sha256()
    for token in ["nix-archive-1", "(", "type", "directory", "entry", "(", "name", "busybox", "node", *entry, ")", ")"]:
        data = token.encode() if isinstance(token, str) else token
        assert isinstance(data, bytes)
        digest.update(len(data).to_bytes(8, "little") + data + bytes(-len(data) % 8))
    return digest.hexdigest()


def write_seed(deb: Path, parent: Path) -> Path:
    folder = parent / SEED_NAME
    folder.mkdir()
    (folder / "busybox").write_bytes(_busybox(deb))
    (folder / "busybox").chmod(0o755)
    return folder


def _busybox(deb: Path) -> bytes:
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
