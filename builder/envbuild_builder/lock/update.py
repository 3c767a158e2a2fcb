"""Making a lock from a spec. An ecosystem is resolved again only when something that it depends on has changed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from envbuild_builder.ecosystems.entries import LockSection
from envbuild_builder.ecosystems.protocol import Ecosystem, LockRequest
from envbuild_builder.ecosystems.table import RESOLVING_ORDER
from envbuild_builder.lock.file import Lock, input_digest, read_lock
from envbuild_builder.paths import BUILD_LOCK
from envbuild_builder.spec.model import Spec
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.files import locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.text import did_you_mean


@dataclass(frozen=True)
class PinChange:
    """A package that was added (`old` is None), removed (`new` is None) or moved to another version."""

    ecosystem: str
    name: str
    old: str | None
    new: str | None


def update_lock(
    spec: Spec,
    home: Home,
    *,
    upgrade: bool = False,
    upgrade_packages: Iterable[str] = (),
    revise: Callable[[Ecosystem[Any, Any], LockRequest[Any]], LockSection] | None = None,
) -> tuple[Lock | None, Lock]:
    """Resolve `spec`, write its lock if that changed, and return the old lock and the new one.

    Pins that still fit are kept, except for those of `upgrade_packages`, or all of them with `upgrade`. A failure
    leaves the file as it was. `revise` may replace each section, which it gets as the request's `previous`.
    """
    old = _old_lock(spec, upgrade)
    kept = {} if upgrade or old is None else old.sections
    names = frozenset(upgrade_packages)
    sections: dict[str, LockSection] = {}
    for ecosystem in RESOLVING_ORDER:
        name, inputs = ecosystem.name, input_digest(ecosystem, spec, sections)
        if inputs is None:
            continue
        request = LockRequest(spec, home, kept.get(name), names, dict(sections))
        if _is_current(ecosystem, request, inputs, kept):
            sections[name] = kept[name]
        else:
            title = f"Resolving [{name}] of {spec.name}"
            with progress.step(title), locked(home.lock_file(BUILD_LOCK), shared=True):
                sections[name] = replace(ecosystem.resolve(request), inputs=inputs)
        if revise:
            sections[name] = revise(ecosystem, request._replace(previous=sections[name], upgrade=frozenset()))
    new = Lock.parse(Lock(sections).to_bytes(), "the new lock")  # Never write a lock that could not be read back.
    if new != old:
        write_atomic(spec.lock_path, new.to_bytes())
    return old, new


def pin_changes(old: Lock | None, new: Lock) -> list[PinChange]:
    """Return the packages whose versions differ between two locks, sorted by ecosystem and name."""
    before, after = pins(old) if old else {}, pins(new)
    keys = sorted(before.keys() | after.keys())
    return [PinChange(*key, before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)]


def pins(lock: Lock) -> dict[tuple[str, str], str]:
    """Return the version of each package, by ecosystem and name. Several versions are joined with commas."""
    versions: dict[tuple[str, str], set[str]] = {}
    for ecosystem, section in lock.sections.items():
        for name, version in section.pins():
            versions.setdefault((ecosystem, name), set()).add(version)
    return {key: ", ".join(sorted(found)) for key, found in versions.items()}


def warn_of_unknown(names: Iterable[str], locks: Iterable[Lock]) -> None:
    """Warn about each package to upgrade that is in none of `locks`, since its name is probably mistyped."""
    known = {_comparable(name): name for lock in locks for _, name in pins(lock)}
    for name in names:
        if _comparable(name) not in known:
            hint = did_you_mean(name, known.values())
            progress.warn(f"no locked package is called {name}" + (f"; {hint}" if hint else ""))


def _old_lock(spec: Spec, upgrade: bool) -> Lock | None:
    """Read the existing lock, if any. An upgrade replaces a damaged one, since it keeps nothing of it."""
    try:
        return read_lock(spec.lock_path) if spec.lock_path.exists() else None
    except InputError:
        if upgrade:
            return None
        raise


def _is_current(
    ecosystem: Ecosystem[Any, Any], request: LockRequest[Any], inputs: str, old: Mapping[str, LockSection]
) -> bool:
    """Return whether the ecosystem's old section can be kept without resolving it again."""
    previous = old.get(ecosystem.name)
    if previous is None or previous.inputs != inputs:
        return False
    if {_comparable(name) for name, _ in previous.pins()} & {_comparable(name) for name in request.upgrade}:
        return False
    earlier = RESOLVING_ORDER[: RESOLVING_ORDER.index(ecosystem)]
    resolved_before = {other.name: old[other.name] for other in earlier if other.name in old}
    return ecosystem.demands(resolved_before) == ecosystem.demands(request.resolved)


def _comparable(name: str) -> str:
    """Return a package's name without the differences of case and punctuation that users make when they type it."""
    return name.lower().replace("_", "-").replace(".", "-")
