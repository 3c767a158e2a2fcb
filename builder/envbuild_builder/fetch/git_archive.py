"""Turning one commit of a git repository into a tar file whose bytes depend on nothing but the commit."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envbuild_builder.fetch.downloads import Download, save
from envbuild_builder.fetch.paths import is_relative_path
from envbuild_core import progress
from envbuild_core.errors import HostError, InputError, NetworkError
from envbuild_core.home import Home
from envbuild_core.net.endpoints import redact

_SUBMODULE, _LINK, _EXECUTABLE = b"160000", b"120000", b"100755"


def split_git_url(url: str) -> tuple[str, str]:
    """Return the repository and the revision in an address such as `git+https://host/repository@revision#…`."""
    parts = urlsplit(url.removeprefix("git+"))
    path, _, revision = parts.path.partition("@")
    return f"{parts.scheme}://{parts.netloc}{path}", unquote(revision) or "HEAD"


def archive_commit(url: str, revision: str, home: Home) -> tuple[str, Download]:
    """Return the commit that `revision` names, and a cached tar file with its files under `source/`.

    Nothing is checked out, so none of git's filters or hooks can run.
    """
    if not shutil.which("git"):
        raise HostError(f"{redact(url)} needs git, which is not installed", hint="sudo apt-get install git")
    if revision.startswith(("-", "+")) or re.search(r"[:*\s]", revision):
        raise InputError(f"{revision!r} is not a branch, tag or commit of {redact(url)}")
    progress.detail(f"fetching {revision} with git")
    with home.scratch() as scratch:
        _git(scratch, "init", "--quiet", "--bare", "--template=")
        commit = _fetch(scratch, url, revision)
        _write_tar(scratch, commit, scratch / "source.tar", url)
        with (scratch / "source.tar").open("rb") as file:
            return commit, save(iter(lambda: file.read(1 << 20), b""), home, {})


def _fetch(repository: Path, url: str, revision: str) -> str:
    """Fetch `revision` and return its commit. A server that will not serve a commit by its hash is fetched whole."""
    fetch = ("fetch", "--quiet", "--no-recurse-submodules")
    try:
        try:
            _git(repository, *fetch, "--depth=1", "--", url, revision)
            revision = "FETCH_HEAD"
        except NetworkError:
            if not re.fullmatch("[0-9a-f]{7,64}", revision):
                raise
            _git(repository, *fetch, "--", url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        return _git(repository, "rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
    except NetworkError as error:
        message = f"cannot fetch {revision} of {redact(url)}\n{error.message}"
        raise NetworkError(message, hint="check the address and the revision with `git ls-remote`") from None


def _write_tar(repository: Path, commit: str, target: Path, url: str) -> None:
    listing = _git(repository, "ls-tree", "-r", "-z", commit).split(b"\0")[:-1]
    entries = [(*head.split(), path) for head, _, path in (line.partition(b"\t") for line in listing)]
    for mode, _, _, path in entries:
        if mode == _SUBMODULE or not is_relative_path(path.decode(errors="replace")):
            problem = f"{redact(url)} has a submodule or an unusable path at {path.decode(errors='replace')}"
            raise InputError(problem, hint="use a released version of the package")
    blobs = io.BytesIO(_git(repository, "cat-file", "--batch", input=b"".join(entry[2] + b"\n" for entry in entries)))
    with tarfile.open(target, "w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for mode, _, _, path in entries:
            content = blobs.read(int(blobs.readline().split()[2]) + 1)[:-1]
            member = tarfile.TarInfo("source/" + path.decode(errors="surrogateescape"))
            member.mode = 0o755 if mode == _EXECUTABLE else 0o644
            if mode == _LINK:
                member.type, member.linkname = tarfile.SYMTYPE, content.decode(errors="surrogateescape")
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _git(repository: Path, *arguments: str, input: bytes = b"") -> bytes:
    """Run git on our own bare repository, with the user's configuration, since that holds their credentials."""
    inherited = ("GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
    environment = {key: value for key, value in os.environ.items() if key not in inherited}
    environment |= {"GIT_DIR": str(repository), "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    environment.setdefault("GIT_TERMINAL_PROMPT", "0")
    command = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
    result = subprocess.run(command, cwd=repository, env=environment, input=input, capture_output=True, check=False)
    if result.returncode:
        raise NetworkError(redact(result.stderr.decode(errors="replace").strip()))
    return result.stdout
