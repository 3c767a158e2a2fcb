"""Fetches the commits that were made in the guest, as a git bundle.

The bundle holds HEAD and every branch, tag and note that has a new commit. It also holds what `git bundle` would omit:
each stash, as `refs/stash` and `refs/stashes/N`, and each commit that was left on a detached HEAD, as
`refs/detached/ID`. The host writes the bundle's header itself, so those refs need not exist in the guest.
"""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.datatypes import CommitBundle
from envbuild_runtime.workspace.guest_protocol import TransferError
from envbuild_runtime.workspace.guest_workspace import GuestWorkspace

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_COMMIT = re.compile(rb"%s(?: %s)*" % (_ID, _ID))
_REF = re.compile(rb"(?m)^(%s) (HEAD|refs/(?:heads|tags|notes)/[^\0- ^]+)(\^\{\})?$" % _ID)
_STASH = re.compile(rb"(?m)^(%s) refs/stash@" % _ID)
_LEFT_DETACHED = re.compile(rb"(?m)^%s HEAD@\S+ checkout: moving from (%s) " % (_ID, _ID))
_TRIES = 3
_NO_FILTER = (b"unspecified", b"unset")

_Parents = Mapping[bytes, Sequence[bytes]]
"""The parents of each new commit. A commit that is not a key was in the host's history."""


class CommitTracker:
    """Keeps a bundle of the guest's new commits, and fetches it again only when a ref has moved."""

    def __init__(self, guest: GuestWorkspace) -> None:
        self.bundle: CommitBundle | None = None
        self.notices: tuple[str, ...] = ()
        """A sentence for each part of the guest's git work that does not come back intact."""
        self.is_outdated = False
        """Whether a repository may have changed since the last update. `TreeMonitor` sets it."""
        self.is_updating = False
        self._guest = guest
        self._tips: dict[bytes, bytes] = {}
        self._filtered: list[str] = []
        self._lock = threading.Lock()

    def update(self, repositories: Sequence[str], *, has_filters: bool) -> None:
        """Bring `bundle` up to date if it is outdated. `repositories` holds the path of each `.git`.

        If the guest's repository is broken, the earlier bundle stays and a notice says so. `has_filters` says whether
        any `.gitattributes` names a filter, such as LFS.
        """
        with self._lock:
            if not self.is_outdated:
                return
            self.is_updating, self.is_outdated = True, False
            try:
                self._update_with_retries([paths.split(path)[0] for path in repositories], has_filters)
            except (TransferError, MalformedError) as error:
                self.notices = (f"the sandbox's latest commits are lost, but not its files: {error.message}",)
            except BaseException:
                self.is_outdated = True
                raise
            finally:
                self.is_updating = False

    def _update_with_retries(self, tops: list[str], has_filters: bool) -> None:
        """Update, trying again on failure. A command in the sandbox may kill git, or repack objects while it runs."""
        for _ in range(_TRIES - 1):
            with suppress(TransferError):
                return self._update(tops, has_filters)
        return self._update(tops, has_filters)

    def _update(self, tops: list[str], has_filters: bool) -> None:
        nested = sorted(filter(None, tops))[: limits.MAX_NESTED_REPOSITORIES]
        answer = self._guest.run_script("list the commits", "list_commits.sh", *nested) if tops else b""
        parts = answer.split(b"\0")
        if len(parts) < 4:  # The script prints nothing if the image has no git.
            parts = [answer, b"", b""]
        commits, refs, logs, *nested_with_commits = parts
        if not all(map(_COMMIT.fullmatch, commits.splitlines())):
            raise MalformedError("the guest's list of commits is malformed")
        parents = {line.split()[0]: line.split()[1:] for line in commits.splitlines()}
        tips, targets = _find_tips(parents, refs, logs)
        if tips != self._tips:
            if tips:
                self.bundle, self._filtered = self._fetch_bundle(tips, targets, parents, has_filters)
            else:
                self.bundle, self._filtered = None, []
            self._tips = tips

        notices = []
        if changed := [top for top in nested if os.fsencode(top) in nested_with_commits]:
            notices.append(
                f"the commits in the nested repository {paths.format_list(changed)} do not come back, only its files"
            )
        if self._filtered:
            notices.append(
                f"the commits hold {paths.format_list(self._filtered)} whole, since git's filters, such as LFS, "
                "do not run in the sandbox; apply the files and commit those again on the host"
            )
        self.notices = tuple(notices)

    def _fetch_bundle(
        self, tips: dict[bytes, bytes], targets: dict[bytes, bytes], parents: _Parents, has_filters: bool
    ) -> tuple[CommitBundle, list[str]]:
        """Return the bundle, and the files in it that the host's git would have passed through a filter."""
        included = _reachable(targets.values(), parents)
        # The boundary is the commits that the host must already have, which git calls the bundle's prerequisites.
        boundary = sorted({parent for commit in included for parent in parents[commit]} - included)
        is_sha256 = len(next(iter(included))) == 64
        header = b"# v3 git bundle\n@object-format=sha256\n" if is_sha256 else b"# v2 git bundle\n"
        header += b"".join(b"-%s \n" % commit for commit in boundary)
        header += b"".join(b"%s %s\n" % (tip, name) for name, tip in tips.items()) + b"\n"
        revisions = b"".join(line + b"\n" for line in (*tips.values(), *(b"^" + commit for commit in boundary)))
        bundle = self._guest.pack_commits(revisions, header)

        stashes = [name for name in tips if name.startswith(b"refs/stash")]
        count = len(stashes) + len(_reachable((targets[name] for name in tips if name not in stashes), parents))
        filtered = self._filtered_files(revisions) if has_filters else []
        return CommitBundle(count, tuple(map(os.fsdecode, tips)), bundle), filtered

    def _filtered_files(self, revisions: bytes) -> list[str]:
        words = self._guest.run_script("look for filters", "list_filters.sh", request=revisions).split(b"\0")
        filtered = {path for path, value in zip(words[::3], words[2::3], strict=False) if value not in _NO_FILTER}
        return sorted(map(os.fsdecode, filtered))


def _find_tips(parents: _Parents, refs: bytes, logs: bytes) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """Return two maps over the refs that lead to a new commit: to the object that each names, and to that commit.

    The two differ only for an annotated tag.
    """
    tips: dict[bytes, bytes] = {}
    targets: dict[bytes, bytes] = {}
    for object_id, name, is_peeled in sorted(_REF.findall(refs), key=lambda found: found[1] == b"HEAD"):
        targets[name] = object_id
        if not is_peeled:
            tips[name] = object_id
    for number, commit in enumerate(_STASH.findall(logs)):
        name = b"refs/stashes/%d" % number if number else b"refs/stash"
        tips[name] = targets[name] = commit
    reached = _reachable(targets.values(), parents)
    for commit in _LEFT_DETACHED.findall(logs):
        if commit not in reached:
            name = b"refs/detached/" + commit[:12]
            tips[name] = targets[name] = commit
            reached |= _reachable([commit], parents)
    tips = {name: tip for name, tip in tips.items() if targets[name] in parents}
    return tips, {name: targets[name] for name in tips}


def _reachable(starts: Iterable[bytes], parents: _Parents) -> set[bytes]:
    """Return the new commits that can be reached from `starts`."""
    found: set[bytes] = set()
    pending = list(starts)
    while pending:
        if (commit := pending.pop()) in parents and commit not in found:
            found.add(commit)
            pending += parents[commit]
    return found
