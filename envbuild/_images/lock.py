"""Locking specs: pinning everything that they need by version and hash."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.lock.file import read_fitting_lock
from envbuild_builder.lock.update import PinChange, pin_changes, pins, update_lock, warn_of_unknown
from envbuild_builder.specfile.loading import find_spec, load_spec
from envbuild_core.errors import InputError
from envbuild_core.home import Home


@dataclass(frozen=True)
class LockResult:
    """The lock of one spec, and how locking changed it."""

    name: str
    """The name of the spec's image."""
    spec: Path
    path: Path
    """The lock file."""
    digest: str
    """The digest of the lock file."""
    changed: bool
    """Whether the lock file was written."""
    packages: int
    """The number of pinned packages."""
    size: int
    """The total size of the downloads, in bytes."""
    changes: tuple[PinChange, ...]


def lock(
    spec: str | os.PathLike[str] | None = None,
    *,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
) -> LockResult:
    """Resolve a spec, by default `./envbuild.toml`, and write its lock beside it.

    Pins that still fit the spec are kept, unless `upgrade` is true or `upgrade_packages` names them. With `check`, no
    network is used and nothing is written, and `StaleLockError` is raised if the lock does not fit the spec.
    """
    return lock_all([find_spec(spec)], check=check, upgrade=upgrade, upgrade_packages=upgrade_packages)[0]


def lock_all(
    specs: Iterable[str | os.PathLike[str]],
    *,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
) -> list[LockResult]:
    """Do what `lock` does for each of several spec files.

    Every spec is read before any is resolved, so a mistake in the last one is reported at once. A name in
    `upgrade_packages` causes a warning only if none of the locks has it.
    """
    paths = [Path(specs)] if isinstance(specs, str | os.PathLike) else [Path(spec) for spec in specs]
    names = [upgrade_packages] if isinstance(upgrade_packages, str) else list(upgrade_packages)
    if check and (upgrade or names):
        raise InputError("checking a lock changes nothing, so it cannot upgrade", hint="leave out one of the two")
    results, locks = [], []
    for spec in [load_spec(path) for path in paths]:
        if check:
            old = new = read_fitting_lock(spec, warn=True)
            changed, changes = False, []
        else:
            previous, new = update_lock(spec, Home.current(), upgrade=upgrade, upgrade_packages=names)
            old = previous or new
            changed, changes = previous != new, pin_changes(previous, new)
        locks += [old, new]
        size = sum({artifact.sha256: artifact.size for artifact in new.artifacts()}.values())
        results.append(
            LockResult(spec.name, spec.path, spec.lock_path, new.digest, changed, len(pins(new)), size, tuple(changes))
        )
    warn_of_unknown(names, locks)
    return results
