"""Locking specs: pinning everything that they need by version and hash."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild_builder.lock.file import Lock, read_fitting_lock
from envbuild_builder.lock.fix import FixedPackage, LockFixer, UnfixedPackage
from envbuild_builder.lock.update import PinChange, pin_changes, pins, update_lock, warn_of_unknown
from envbuild_builder.spec.model import Spec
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
    fixed: tuple[FixedPackage, ...] = ()
    """With `fix`, the refused packages that were upgraded."""
    unfixed: tuple[UnfixedPackage, ...] = ()
    """With `fix`, the packages that the policy still refuses, each with the reason why it was not upgraded."""
    unchecked: tuple[str, ...] = ()
    """With `fix`, what could not be checked, such as an ecosystem that has no advisories on this host."""


def lock(
    spec: str | os.PathLike[str] | None = None,
    *,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
    fix: bool = False,
    policy: str | os.PathLike[str] | None = None,
) -> LockResult:
    """Resolve a spec, by default `./envbuild.toml`, and write its lock beside it.

    Pins that still fit the spec are kept, unless `upgrade` is true or `upgrade_packages` names them. With `check`, no
    network is used and nothing is written, and `StaleLockError` is raised if the lock does not fit the spec.

    With `fix`, each package that this host's advisories and policy refuse is upgraded to the oldest version that they
    accept. What could not be is returned in `unfixed`, and is not raised. `policy` is a file to use in place of this
    host's policy.
    """
    specs = [find_spec(spec)]
    return lock_all(specs, check=check, upgrade=upgrade, upgrade_packages=upgrade_packages, fix=fix, policy=policy)[0]


def lock_all(
    specs: Iterable[str | os.PathLike[str]],
    *,
    check: bool = False,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
    fix: bool = False,
    policy: str | os.PathLike[str] | None = None,
) -> list[LockResult]:
    """Do what `lock` does for each of several spec files.

    Every spec is read before any is resolved, so a mistake in the last one is reported at once. A name in
    `upgrade_packages` causes a warning only if none of the locks has it.
    """
    paths = [Path(specs)] if isinstance(specs, str | os.PathLike) else [Path(spec) for spec in specs]
    names = [upgrade_packages] if isinstance(upgrade_packages, str) else list(upgrade_packages)
    if check and (upgrade or names or fix):
        raise InputError("checking a lock changes nothing, so it cannot upgrade", hint="leave out one of the two")
    if policy is not None and not fix:
        raise InputError("a policy is used only when fixing a lock", hint="add --fix")
    results, locks = [], []
    for spec in [load_spec(path) for path in paths]:
        if check:
            new = read_fitting_lock(spec, warn=True)
            old: Lock | None = new
            result = _result(spec, old, new)
        elif fix:
            old, new, result = _fix(spec, None if policy is None else Path(policy), upgrade, names)
        else:
            old, new = update_lock(spec, Home.current(), upgrade=upgrade, upgrade_packages=names)
            result = _result(spec, old, new)
        locks += [old or new, new]
        results.append(result)
    warn_of_unknown(names, locks)
    return results


def _fix(spec: Spec, policy: Path | None, upgrade: bool, names: list[str]) -> tuple[Lock | None, Lock, LockResult]:
    """Lock a spec and upgrade what the policy refuses. Return the old lock, the new one and the result."""
    from envbuild._images.lock_fix.judge import PolicyJudge
    from envbuild_attest.policy import load_policy

    home = Home.current()
    judge = PolicyJudge(spec.name, load_policy(policy, home), home)
    fixer = LockFixer(judge)
    old, new = update_lock(spec, home, upgrade=upgrade, upgrade_packages=names, revise=fixer.revise)
    unfixed = (*fixer.unfixed, *judge.out_of_reach(new, fixer.seen))
    unchecked = judge.report_unchecked(fixer.seen)
    return old, new, replace(_result(spec, old, new), fixed=tuple(fixer.fixed), unfixed=unfixed, unchecked=unchecked)


def _result(spec: Spec, old: Lock | None, new: Lock) -> LockResult:
    size = sum({artifact.sha256: artifact.size for artifact in new.artifacts()}.values())
    changes = tuple(pin_changes(old, new))
    return LockResult(spec.name, spec.path, spec.lock_path, new.digest, old != new, len(pins(new)), size, changes)
