"""Finding the git commit that a spec comes from, for the provenance.

A repository's configuration can name commands for git to run, and no project's code may run on the host. So git
never opens the repository itself. This module reads the refs directly, and git reads the objects through an empty
repository of envbuild's own.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from envbuild_attest.signing.provenance import GitSource
from envbuild_core import limits, progress
from envbuild_core.errors import MalformedError
from envbuild_core.files import read_regular
from envbuild_core.home import Home

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(r"refs(/[^\s/.][^\s/]*)+")
# git's scp-like form of an address, `user@host:path`. It does not match `C:` or a remote helper's `name::address`.
_SSH_SHORTHAND = re.compile(r"(?:[^/]*@)?([A-Za-z0-9.-]{2,}):(?!:)/?(.+)")
_GIT_TIMEOUT_SECONDS = 120


def find_source(folder: Path, inputs: Mapping[str, Path], home: Home) -> GitSource | None:
    """Return the commit that is checked out in the repository around `folder`, or None if there is none.

    `inputs` maps the name of each of the build's files to its path. The result names those that differ from the commit.
    """
    folder = folder.resolve()
    checkout = next((parent for parent in (folder, *folder.parents) if os.path.exists(parent / ".git")), None)
    if checkout is None:
        return None
    git_dir = checkout / ".git"
    if not git_dir.is_dir():
        # In a linked worktree or a submodule, `.git` is a file that names the real folder.
        git_dir = checkout / _read_git_file(git_dir).removeprefix("gitdir: ")
    # A linked worktree has its own HEAD, and shares the refs, objects and configuration of the main one.
    common_dir = git_dir / (_read_git_file(git_dir / "commondir") or ".")
    head = _read_git_file(git_dir / "HEAD")
    ref = head.removeprefix("ref: ") if head.startswith("ref: ") else None
    commit = head if ref is None else _resolve_ref(ref, common_dir)
    if not _COMMIT.fullmatch(commit):
        progress.note(f"The provenance names no commit: none can be read from the git repository in {checkout}")
        return None
    with home.scratch() as scratch:
        git = _IsolatedGit(scratch, common_dir, "sha1" if len(commit) == 40 else "sha256")
        remote = git.run("config", "--file", str(common_dir / "config"), "--no-includes", "--get", "remote.origin.url")
        listing = git.run("ls-tree", "-r", "-z", commit)
    uncommitted = None if listing is None else _uncommitted_inputs(listing, checkout, inputs, git.algorithm)
    return GitSource(commit, ref, public_url(remote or ""), folder.relative_to(checkout).as_posix(), uncommitted)


def public_url(remote: str) -> str | None:
    """Return a remote's address without its user, password, query or fragment, so that it is safe to publish.

    Returns None for a remote that is a local path, and for an address that cannot be cleaned with certainty.
    """
    remote = remote.strip()
    if "://" not in remote and (shorthand := _SSH_SHORTHAND.fullmatch(remote)):
        remote = f"ssh://{shorthand[1]}/{shorthand[2]}"
    if not remote.isprintable():
        return None
    try:
        url = urlsplit(remote)
    except ValueError:
        return None
    if url.scheme not in ("https", "http", "ssh", "git") or not url.hostname:
        return None
    # A password with an unescaped `/`, `?` or `#` ends the host part early, and its remainder lands after the host.
    if "@" in url.path + url.query + url.fragment:
        return None
    host_and_port = url.netloc.rpartition("@")[2]
    return f"{url.scheme}://{host_and_port}{url.path}"


class _IsolatedGit:
    """A git that sees a repository's objects, but obeys no configuration of the repository, the user or the system.

    Creating it makes an empty repository in `folder`, which borrows the objects in `common_dir`. `algorithm` is the
    hash that names those objects, `sha1` or `sha256`.
    """

    def __init__(self, folder: Path, common_dir: Path, algorithm: str) -> None:
        self.algorithm = algorithm
        self._folder = folder
        self._objects = common_dir / "objects"
        (folder / "refs").mkdir()
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_text(
            f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {algorithm}\n"
        )

    def run(self, *arguments: str) -> str | None:
        """Run git and return its output, or None if git is not installed or fails."""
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
                timeout=_GIT_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return os.fsdecode(done.stdout)


def _read_git_file(path: Path) -> str:
    """Return the stripped text of one of git's own small files, or an empty string if it cannot be read."""
    try:
        return read_regular(path, limits.MAX_TEXT_FILE_BYTES).decode(errors="replace").replace("\0", "").strip()
    except (MalformedError, OSError):
        return ""


def _resolve_ref(ref: str, common_dir: Path) -> str:
    """Return what a ref points to, from its own file or else from `packed-refs`. It is empty for an unknown ref."""
    if not _REF.fullmatch(ref):
        return ""
    packed = (line.partition(" ") for line in _read_git_file(common_dir / "packed-refs").splitlines())
    return _read_git_file(common_dir / ref) or next((commit for commit, _, name in packed if name == ref), "")


def _uncommitted_inputs(listing: str, checkout: Path, inputs: Mapping[str, Path], algorithm: str) -> tuple[str, ...]:
    """Return the names of the inputs that are absent from a commit or differ from it.

    `listing` is the commit's `git ls-tree -r -z`, whose entries are `MODE TYPE ID`, a tab and a path.
    """
    committed_ids = {}
    for entry in listing.split("\0"):
        if entry:
            details, _, relative_path = entry.partition("\t")
            committed_ids[checkout / relative_path] = details.rpartition(" ")[2]
    uncommitted = []
    for name, given_path in inputs.items():
        # Only the folder is resolved. If the input itself is a symbolic link, git tracks the link and not its target.
        path = given_path.parent.resolve() / given_path.name
        if path not in committed_ids or committed_ids[path] != _blob_id(path, algorithm):
            uncommitted.append(name)
    return tuple(sorted(uncommitted))


def _blob_id(path: Path, algorithm: str) -> str | None:
    """Return the object id that git would give the file or symbolic link at `path`, or None if it is neither."""
    if path.is_symlink():
        target = os.fsencode(os.readlink(path))
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(target), target)).hexdigest()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
