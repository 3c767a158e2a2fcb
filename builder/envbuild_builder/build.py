"""A spec and its lock become an image in the store. Nix makes every byte of it but the config and the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild_builder.build_errors import BuildError
from envbuild_builder.build_records import Record, find_record, stamps
from envbuild_builder.build_sources import LIBRARY, local_digests, tree_digest
from envbuild_builder.lock import Lock, read_fitting_lock
from envbuild_builder.resolvers.debian import INSTALLED_ROLES
from envbuild_builder.spec import Spec
from envbuild_core import __version__, progress
from envbuild_core.digests import canonical_json, digest_bytes, digest_file
from envbuild_core.files import locked
from envbuild_core.home import Home
from envbuild_core.store import Store

NIX_LOCK = "nix"
"""Builds share this lock, and `gc` needs it to itself."""


@dataclass(frozen=True)
class LockedInput:
    """One download of the lock."""

    ecosystem: str
    """The lock's section: debian, python, npm or models."""
    name: str
    version: str
    sha256: str
    registry: str
    path: str
    installed: bool
    """Whether it is a package of the root, and not only something that building needs."""

    @property
    def purl(self) -> str | None:
        from packageurl import PackageURL

        scope, _, name = self.name.rpartition("/")
        kind = {"debian": "deb", "python": "pypi", "npm": "npm"}.get(self.ecosystem)
        namespace = "debian" if kind == "deb" else scope
        return PackageURL(kind, namespace or None, name, self.version).to_string() if kind else None


@dataclass(frozen=True)
class BuiltImage:
    name: str
    digest: str
    spec: Path
    spec_digest: str
    lock_digest: str
    inputs: tuple[LockedInput, ...]
    local_files: Mapping[str, str]
    """The digest of each file that the spec names, by its path relative to the spec."""
    from_cache: bool
    """Whether a binary cache or a remote builder made any part of it."""


@dataclass(frozen=True)
class Sources:
    """All that decides an image."""

    spec: Spec
    lock: Lock
    guest: Path
    local_files: Mapping[str, str]
    key: str

    @classmethod
    def read(cls, spec: Spec, guest: Path) -> "Sources":
        lock = read_fitting_lock(spec)
        files, tree = local_digests(spec)
        said = [spec.name, spec.setup, spec.debian.documentation, dict(spec.files), dict(spec.env), repr(spec.sandbox)]
        key = [__version__, tree_digest(LIBRARY), tree_digest(guest), said, lock.digest, tree]
        return cls(spec, lock, guest, files, digest_bytes(canonical_json(key)))


def build_image(
    spec: Spec, guest: Path, home: Home, *, check: bool = False, expect: str | None = None, trust_cache: bool = True
) -> BuiltImage:
    """Build `spec` unless the store has its image already, and give that image the spec's name."""
    sources, store = Sources.read(spec, guest), Store(home)
    with locked(home.lock_file(NIX_LOCK), shared=True):
        while True:
            record = find_record(sources.key, home)
            if not (record and _reusable(record, store, trust_cache)):
                record = _build(sources, store, trust_cache)
            if store.has(record.digest):
                break
        with store.keep(record.digest) as folder:
            place = str(spec.path.absolute())
            if record.specs[:1] != [place]:
                replace(record, specs=[place, *(other for other in record.specs if other != place)][:16]).save(home)
            if check:
                from envbuild_builder.build_check import check_reproducible

                check_reproducible(sources, folder, home)
            if expect and record.digest != expect:
                raise BuildError(
                    f"{spec.name} built to {record.digest}, and not to the expected {expect}",
                    hint="the spec, the lock, the local files and envbuild's version must all be the original's; "
                    "`envbuild diff` shows what differs between two images",
                )
            store.tag(spec.name, record.digest)
    return BuiltImage(
        name=spec.name,
        digest=record.digest,
        spec=spec.path,
        spec_digest=digest_file(spec.path),
        lock_digest=sources.lock.digest,
        inputs=_inputs(sources.lock),
        local_files=sources.local_files,
        from_cache=record.from_cache,
    )


def _reusable(record: Record, store: Store, trust_cache: bool) -> bool:
    return (trust_cache or not record.from_cache) and record.stamps == stamps(store.folder(record.digest))


def _build(sources: Sources, store: Store, trust_cache: bool) -> Record:
    from envbuild_builder import build_plan
    from envbuild_builder.build_flakes import realise_packages
    from envbuild_builder.build_nix import Nix, private_store

    spec, lock, home = sources.spec, sources.lock, store.home
    with progress.step(f"Building {spec.name}"), home.scratch() as scratch:
        nix = Nix(private_store(home), scratch)
        packages = realise_packages(nix, spec, lock, trust_cache=trust_cache)
        for variant in (None, "local"):
            plan = build_plan.evaluate(nix, spec, lock, sources.guest, packages.outputs, variant)
            build_plan.provide_downloads(nix, plan, spec, lock, home)
            nix.realise(plan.derivation, use_caches=trust_cache)
            from_cache = variant is None and not build_plan.built_here(nix, plan)
            if trust_cache or not from_cache:
                break
            progress.note("Parts of this image came from a binary cache or another machine, so they are built again")
        if Sources.read(spec, sources.guest).key != sources.key:
            raise BuildError(f"the files of {spec.name} changed while it was being built", hint="run this again")
        build_plan.stage(nix, plan, spec, lock, scratch / "image")
        marks = stamps(scratch / "image")
        with store.add(scratch / "image") as digest:
            record = Record(sources.key, digest, [], from_cache or packages.from_cache, plan.derivation, marks)
            record.save(home)
    return record


def _inputs(lock: Lock) -> tuple[LockedInput, ...]:
    return tuple(
        LockedInput(
            ecosystem=ecosystem,
            name=item.name,
            version=item.version,
            sha256=item.sha256,
            registry=item.registry,
            path=item.path,
            installed=bool(item.details.get("install") or INSTALLED_ROLES.intersection(item.details.get("roles", ()))),
        )
        for ecosystem, section in lock.sections.items()
        for item in section.artifacts
    )
