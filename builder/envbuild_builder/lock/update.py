"""Making a lock: each ecosystem is resolved again only when what it depends on has changed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from envbuild_builder import ecosystems
from envbuild_builder.build.records import BUILD_LOCK
from envbuild_builder.ecosystems import Request
from envbuild_builder.lock.file import Lock, Section, input_digests, read_lock
from envbuild_builder.spec.loading import Spec
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.files import locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.text import did_you_mean

_NEEDS = ("debian_packages", "debian_build_packages")


@dataclass(frozen=True)
class PinChange:
    """A package that was added (`old` is None), removed (`new` is None) or moved to another version."""

    ecosystem: str
    name: str
    old: str | None
    new: str | None


def update_lock(
    spec: Spec, home: Home, *, upgrade: bool = False, upgrade_packages: Iterable[str] = ()
) -> tuple[Lock | None, Lock]:
    """Write the lock of `spec`, and give the old and the new. Any failure leaves the file as it was."""
    old = _old_lock(spec, upgrade)
    kept = {} if upgrade or old is None else old.sections
    names = frozenset(upgrade_packages)
    sections: dict[str, Section] = {}
    for name, inputs in input_digests(spec).items():
        request = Request(spec, home, kept.get(name), names, dict(sections))
        if request.previous and request.previous.inputs == inputs and not _disturbed(name, request, Lock(kept)):
            sections[name] = request.previous
            continue
        with progress.step(f"Resolving [{name}] of {spec.name}"), locked(home.lock_file(BUILD_LOCK), shared=True):
            sections[name] = replace(ecosystems.load(name).resolve(request), inputs=inputs)
    new = Lock.parse(Lock(sections).to_bytes(), "the new lock")
    if new != old:
        write_atomic(spec.lock_path, new.to_bytes())
    return old, new


def pin_changes(old: Lock | None, new: Lock) -> list[PinChange]:
    before, after = pins(old) if old else {}, pins(new)
    keys = sorted(before.keys() | after.keys())
    return [PinChange(*key, before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)]


def pins(lock: Lock) -> dict[tuple[str, str], str]:
    """The version or versions of each package, by ecosystem and name."""
    versions: dict[tuple[str, str], set[str]] = {}
    for ecosystem, section in lock.sections.items():
        for name, version in _packages(section):
            versions.setdefault((ecosystem, name), set()).add(version)
    return {key: ", ".join(sorted(found)) for key, found in versions.items()}


def warn_of_unknown(names: Iterable[str], locks: Iterable[Lock]) -> None:
    """Say which of the packages to upgrade are in none of `locks`."""
    known = {_loose(name): name for lock in locks for _, name in pins(lock)}
    for name in names:
        if _loose(name) not in known:
            hint = did_you_mean(name, known.values())
            progress.warn(f"no locked package is called {name}" + (f"; {hint}" if hint else ""))


def _old_lock(spec: Spec, upgrade: bool) -> Lock | None:
    try:
        return read_lock(spec.lock_path) if spec.lock_path.exists() else None
    except InputError:
        if upgrade:
            return None
        raise


def _disturbed(name: str, request: Request, old: Lock) -> bool:
    """Whether a section whose own inputs are unchanged must be resolved again all the same."""
    if {_loose(package) for package, _ in _packages(old.sections[name])} & set(map(_loose, request.upgrade)):
        return True
    before = replace(request, resolved={key: section for key, section in old.sections.items() if key != name})
    return name == "debian" and any(before.needed(key) != request.needed(key) for key in _NEEDS)


def _packages(section: Section) -> list[tuple[str, str]]:
    """Its artifacts, and the pins without a download that it lists under `packages`."""
    listed = section.details.get("packages")
    tables = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    others = [(str(item.get("name")), str(item.get("version"))) for item in tables]
    return [(artifact.name, artifact.version) for artifact in section.artifacts] + others


def _loose(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")
