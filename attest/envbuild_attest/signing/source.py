"""The git commit that a spec comes from, for the provenance.

A repository's configuration can name commands, so git never opens the repository. Its references are read here, and
git reads its objects through an empty stand-in.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_attest.signing.provenance import GitSource
from envbuild_core import limits, progress
from envbuild_core.errors import MalformedError
from envbuild_core.files import read_regular
from envbuild_core.home import Home

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(r"refs(/[^\s/.][^\s/]*)+")
_SSH_SHORTHAND = re.compile(r"(?:[^/]*@)?([A-Za-z0-9.-]{2,}):(?!:)/?(.+)")
_GIT_SECONDS = 120


def find_source(folder: Path, inputs: Mapping[str, Path], home: Home) -> GitSource | None:
    """The commit checked out around `folder`, with the names of the `inputs` that differ from it."""
    folder = folder.resolve()
    top = next((parent for parent in (folder, *folder.parents) if os.path.exists(parent / ".git")), None)
    if top is None:
        return None
    own = top / ".git"
    if not own.is_dir():
        own = top / _text(own).removeprefix("gitdir: ")
    common = own / (_text(own / "commondir") or ".")
    head = _text(own / "HEAD")
    ref = head.removeprefix("ref: ") if head.startswith("ref: ") else None
    commit = head if ref is None else _resolve(ref, common)
    if not _COMMIT.fullmatch(commit):
        progress.note(f"The provenance names no commit: envbuild can read none in {top}")
        return None
    with home.scratch() as scratch:
        git = _Git(scratch, common, "sha1" if len(commit) == 40 else "sha256")
        remote = git.run("config", "--file", str(common / "config"), "--no-includes", "--get", "remote.origin.url")
        listing = git.run("ls-tree", "-r", "-z", commit)
    uncommitted = None if listing is None else _uncommitted(listing, top, inputs, git.algorithm)
    return GitSource(commit, ref, public_url(remote or ""), folder.relative_to(top).as_posix(), uncommitted)


def public_url(remote: str) -> str | None:
    """A remote's address without user, password or query. None for one on this machine."""
    remote = remote.strip()
    if "://" not in remote and (short := _SSH_SHORTHAND.fullmatch(remote)):
        remote = f"ssh://{short[1]}/{short[2]}"
    with suppress(ValueError):
        url = urlsplit(remote)
        unescaped_password = "@" in url.path + url.query + url.fragment
        if url.scheme in ("https", "http", "ssh", "git") and url.hostname and not unescaped_password:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}" if remote.isprintable() else None
    return None


class _Git:
    def __init__(self, folder: Path, common: Path, algorithm: str) -> None:
        self.algorithm = algorithm
        self._folder = folder
        self._objects = common / "objects"
        (folder / "refs").mkdir()
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_text(
            f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {algorithm}\n"
        )

    def run(self, *arguments: str) -> str | None:
        """What git prints, or None if it is missing or fails."""
        if not (git := shutil.which("git")):
            return None
        environment = {
            "GIT_DIR": str(self._folder),
            "GIT_OBJECT_DIRECTORY": str(self._objects),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        try:
            done = subprocess.run(
                [git, *arguments],
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return os.fsdecode(done.stdout)


def _text(path: Path) -> str:
    try:
        return read_regular(path, limits.MAX_TEXT_FILE_BYTES).decode(errors="replace").replace("\0", "").strip()
    except (MalformedError, OSError):
        return ""


def _resolve(ref: str, common: Path) -> str:
    if not _REF.fullmatch(ref):
        return ""
    packed = (line.partition(" ") for line in _text(common / "packed-refs").splitlines())
    return _text(common / ref) or next((commit for commit, _, name in packed if name == ref), "")


def _uncommitted(listing: str, top: Path, inputs: Mapping[str, Path], algorithm: str) -> tuple[str, ...]:
    entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
    blobs = {top / path: details.rpartition(" ")[2] for details, _, path in entries}
    places = {name: path.parent.resolve() / path.name for name, path in inputs.items()}
    return tuple(sorted(n for n, path in places.items() if path not in blobs or blobs[path] != _blob(path, algorithm)))


def _blob(path: Path, algorithm: str) -> str | None:
    """The id that git would give the file or link at `path`."""
    if path.is_symlink():
        target = os.fsencode(os.readlink(path))
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(target), target)).hexdigest()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
