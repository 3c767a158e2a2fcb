"""Showing and refreshing the Sigstore trust root, against which admission checks keyless signatures offline."""

import os
from dataclasses import dataclass
from pathlib import Path

from envbuild_attest.evidence import trust
from envbuild_core import progress
from envbuild_core.digests import digest_file
from envbuild_core.home import Home


@dataclass(frozen=True)
class TrustRoot:
    """A Sigstore `trusted_root.json` file on this host."""

    path: Path
    digest: str


def trust_root() -> TrustRoot:
    """Return the trust root that is used when the policy names none.

    That is the one that `update_trust_root` last pinned, or else the one that the sigstore library ships.
    """
    path = trust.trust_root(Home.current())
    return TrustRoot(path, digest_file(path))


def update_trust_root(*, url: str | None = None, root: str | os.PathLike[str] | None = None) -> bool:
    """Download the current trust root over TUF and pin it. Return whether it differs from the one pinned before.

    For a private Sigstore, `url` is its TUF repository and `root` is that repository's first `root.json`. Both are
    remembered for later updates.
    """
    from envbuild_attest.signing import trust_update

    home = Home.current()
    with progress.step("Updating the trust root"):
        repository = trust_update.repository(home, url, None if root is None else Path(root))
        return trust_update.update_trust_root(home, repository)
