"""A spec and its lock become an image in the store. Nix makes every byte of it but the config and the manifest."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild_builder.build.errors import BuildError
from envbuild_builder.build.records import BUILD_LOCK, Record, find_record, stamps
from envbuild_builder.build.sources import Sources
from envbuild_builder.ecosystems.debian.resolver import INSTALLED_ROLES
from envbuild_builder.lock.file import Lock
from envbuild_builder.spec.loading import Spec
from envbuild_core import progress
from envbuild_core.digests import digest_file
from envbuild_core.errors import InputError
from envbuild_core.files import locked
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding
from envbuild_core.image.store import Store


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


def build_image(
    spec: Spec, guest: Path, home: Home, *, check: bool = False, expect: str | None = None, trust_cache: bool = True
) -> BuiltImage:
    """Build `spec` unless the store has its image already, and give that image the spec's name."""
    sources, store = Sources.read(spec, guest), Store(home)
    with locked(home.lock_file(BUILD_LOCK), shared=True), ExitStack() as stack:
        record = _earlier(sources, store, stack, trust_cache) or _build(sources, store, stack, trust_cache)
        place = str(spec.path.absolute())
        if record.specs[:1] != [place]:
            replace(record, specs=[place, *(other for other in record.specs if other != place)][:16]).save(home)
        if check:
            from envbuild_builder.build.check import check_reproducible

            check_reproducible(sources, store.folder(record.digest), home)
        if expect and record.digest != expect:
            raise BuildError(
                f"{spec.name} built to {record.digest}, and not to the expected {expect}",
                hint="the spec, the lock, the local files and envbuild's version must all be the original's; "
                "`envbuild diff` shows what differs between two images",
            )
        store.bindings().set(spec.name, Binding((spec.name,)))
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


def _earlier(sources: Sources, store: Store, stack: ExitStack, trust_cache: bool) -> Record | None:
    """An earlier build of the same sources whose image is still whole. `stack` keeps that image from `gc`."""
    record = find_record(sources.key, store.home)
    if record is None or (record.from_cache and not trust_cache):
        return None
    try:
        folder = stack.enter_context(store.keep(record.digest))
    except InputError:
        return None
    return record if record.stamps == stamps(folder) else None


def _build(sources: Sources, store: Store, stack: ExitStack, trust_cache: bool) -> Record:
    from envbuild_builder.build import planning
    from envbuild_builder.build.flakes import locked_outputs, realise_packages
    from envbuild_builder.build.nix_store import open_nix

    spec, lock, home = sources.spec, sources.lock, store.home
    with progress.step(f"Building {spec.name}"), open_nix(home) as nix:
        packages = realise_packages(nix, spec, lock, trust_cache=trust_cache)
        for variant in (None, "local"):
            plan = planning.evaluate(nix, sources, packages.outputs, variant)
            planning.provide_downloads(nix, plan, sources, home)
            nix.realise(plan.derivation, use_caches=trust_cache and variant is None)
            from_cache = variant is None and not planning.built_here(nix, plan)
            if trust_cache or not from_cache:
                break
            progress.note("Parts of this image came from a binary cache or another machine, so they are built again")
        if Sources.read(spec, sources.guest).key != sources.key:
            raise BuildError(f"the files of {spec.name} changed while it was being built", hint="run this again")
        staged = nix.scratch / "image"
        record = Record(
            key=sources.key,
            digest=planning.stage(nix, plan, sources, staged),
            specs=[],
            from_cache=from_cache or packages.from_cache,
            downloads=sorted({item.sha256 for item in lock.artifacts()}),
            nix_paths=[plan.derivation, *locked_outputs(lock)],
            stamps=stamps(staged),
        )
        stack.enter_context(store.add(staged))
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
