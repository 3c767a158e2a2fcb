"""Locking a spec."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from envbuild_builder.lock.file import read_fitting_lock
from envbuild_builder.lock.update import PinChange, pin_changes, pins, update_lock, warn_of_unknown
from envbuild_builder.spec.loading import find_spec, load_spec
from envbuild_core.errors import InputError
from envbuild_core.home import Home


@dataclass(frozen=True)
class LockResult:
    name: str
    spec: Path
    path: Path
    """The lock's file."""
    digest: str
    changed: bool
    """Whether the file was written."""
    packages: int
    size: int
    """Of all the downloads, in bytes."""
    changes: tuple[PinChange, ...]


def lock(
    spec: str | os.PathLike[str] | None = None,
    *,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
) -> LockResult:
    """Resolve a spec and write its lock beside it, keeping the pins that still fit.

    With `check`, use no network, write nothing, and raise unless the lock fits the spec.
    """
    return lock_all([find_spec(spec)], check=check, upgrade=upgrade, upgrade_packages=upgrade_packages)[0]


def lock_all(paths: list[Path], *, check: bool, upgrade: bool, upgrade_packages: Iterable[str]) -> list[LockResult]:
    """Every spec is read before any is resolved, so that a mistake in the last costs no wait."""
    names = [upgrade_packages] if isinstance(upgrade_packages, str) else list(upgrade_packages)
    if check and (upgrade or names):
        raise InputError("checking a lock changes nothing, so it cannot upgrade", hint="leave out one of the two")
    results, locks = [], []
    for spec in [load_spec(path) for path in paths]:
        if check:
            old = new = read_fitting_lock(spec)
            changed, changes = False, []
        else:
            previous, new = update_lock(spec, Home.current(), upgrade=upgrade, upgrade_packages=names)
            old, changed, changes = previous or new, previous != new, pin_changes(previous, new)
        locks += [old, new]
        size = sum({artifact.sha256: artifact.size for artifact in new.artifacts()}.values())
        results.append(
            LockResult(spec.name, spec.path, spec.lock_path, new.digest, changed, len(pins(new)), size, tuple(changes))
        )
    warn_of_unknown(names, locks)
    return results
