"""The commits that were made in the guest, as a git bundle.

The bundle holds every branch, tag and note with a new commit, and HEAD. It also holds what git alone would leave
behind: each stash, as `refs/stash` and `refs/stashes/N`, and each commit that was left on a detached HEAD, as
`refs/detached/ID`. The host writes the bundle's header itself, so that no ref has to be made in the guest for those.
"""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from envbuild_core import limits
from envbuild_core.errors import MalformedError
from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.guest_workspace import Commits, Guest, TransferError

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_COMMIT = re.compile(rb"%s(?: %s)*" % (_ID, _ID))
_REF = re.compile(rb"(?m)^(%s) (HEAD|refs/(?:heads|tags|notes)/[^\0- ^]+)(\^\{\})?$" % _ID)
_STASH = re.compile(rb"(?m)^(%s) refs/stash@" % _ID)
_LEFT_DETACHED = re.compile(rb"(?m)^%s HEAD@\S+ checkout: moving from (%s) " % (_ID, _ID))
_TRIES = 3
_NO_FILTER = (b"unspecified", b"unset")

Parents = Mapping[bytes, Sequence[bytes]]


class History:
    """Follows the guest's repositories. A bundle is fetched again only when its refs have moved."""

    def __init__(self, guest: Guest) -> None:
        self.commits: Commits | None = None
        self.notices: tuple[str, ...] = ()
        """What does not come back, or not as it should."""
        self.is_outdated = False
        self.is_updating = False
        self._guest = guest
        self._tips: dict[bytes, bytes] = {}
        self._filtered: list[str] = []
        self._lock = threading.Lock()

    def update(self, repositories: Sequence[str], *, has_filters: bool) -> None:
        """Catch up, if a repository has changed. A broken one costs only its commits, and keeps the earlier ones."""
        with self._lock:
            if not self.is_outdated:
                return
            self.is_updating, self.is_outdated = True, False
            try:
                self._update_patiently([paths.split(path)[0] for path in repositories], has_filters)
            except (TransferError, MalformedError) as error:
                self.notices = (f"the sandbox's latest commits are lost, but not its files: {error.message}",)
            except BaseException:
                self.is_outdated = True
                raise
            finally:
                self.is_updating = False

    def _update_patiently(self, tops: list[str], has_filters: bool) -> None:
        """Git runs as the sandbox's user, so a command there may kill it, or repack the objects under it."""
        for _ in range(_TRIES - 1):
            with suppress(TransferError):
                return self._update(tops, has_filters)
        return self._update(tops, has_filters)

    def _update(self, tops: list[str], has_filters: bool) -> None:
        nested = sorted(filter(None, tops))[: limits.MAX_NESTED_REPOSITORIES]
        answer = self._guest.ask("list the commits", "list_commits.sh", *nested) if tops else b""
        commits, refs, logs, *others = answer.split(b"\0") if answer.count(0) >= 3 else (answer, b"", b"")
        if not all(map(_COMMIT.fullmatch, commits.splitlines())):
            raise MalformedError("the guest's list of commits is malformed")
        parents = {line.split()[0]: line.split()[1:] for line in commits.splitlines()}
        tips, targets = _find_tips(parents, refs, logs)
        if tips != self._tips:
            self.commits, self._filtered = self._bundle(tips, targets, parents, has_filters) if tips else (None, [])
            self._tips = tips

        notices = []
        if changed := [top for top in nested if os.fsencode(top) in others]:
            notices.append(
                f"the commits in the nested repository {paths.listed(changed)} do not come back, only its files"
            )
        if self._filtered:
            notices.append(
                f"the commits hold {paths.listed(self._filtered)} whole, since git's filters, such as LFS, do not run "
                "in the sandbox; apply the files and commit those again on the host"
            )
        self.notices = tuple(notices)

    def _bundle(
        self, tips: dict[bytes, bytes], targets: dict[bytes, bytes], parents: Parents, has_filters: bool
    ) -> tuple[Commits, list[str]]:
        """The bundle, and the files in it that the host's git would have filtered."""
        included = _reachable(targets.values(), parents)
        boundary = sorted({parent for commit in included for parent in parents[commit]} - included)
        is_sha256 = len(next(iter(included))) == 64
        header = b"# v3 git bundle\n@object-format=sha256\n" if is_sha256 else b"# v2 git bundle\n"
        header += b"".join(b"-%s \n" % commit for commit in boundary)
        header += b"".join(b"%s %s\n" % (tip, name) for name, tip in tips.items()) + b"\n"
        revisions = b"".join(line + b"\n" for line in (*tips.values(), *(b"^" + commit for commit in boundary)))
        bundle = self._guest.pack(revisions, header)

        stashes = [name for name in tips if name.startswith(b"refs/stash")]
        count = len(stashes) + len(_reachable((targets[name] for name in tips if name not in stashes), parents))
        answer = self._guest.ask("look for filters", "list_filters.sh", request=revisions) if has_filters else b""
        words = answer.split(b"\0")
        filtered = {path for path, value in zip(words[::3], words[2::3], strict=False) if value not in _NO_FILTER}
        return Commits(count, tuple(map(os.fsdecode, tips)), bundle), sorted(map(os.fsdecode, filtered))


def _find_tips(parents: Parents, refs: bytes, logs: bytes) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """For each ref that leads to a new commit: the object that it names, which may be a tag, and that commit."""
    tips: dict[bytes, bytes] = {}
    targets: dict[bytes, bytes] = {}
    for name_of_object, name, is_peeled in sorted(_REF.findall(refs), key=lambda found: found[1] == b"HEAD"):
        targets[name] = name_of_object
        if not is_peeled:
            tips[name] = name_of_object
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


def _reachable(starts: Iterable[bytes], parents: Parents) -> set[bytes]:
    """The new commits that can be reached from `starts`."""
    found: set[bytes] = set()
    pending = list(starts)
    while pending:
        if (commit := pending.pop()) in parents and commit not in found:
            found.add(commit)
            pending += parents[commit]
    return found
