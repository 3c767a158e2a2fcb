"""Freeing space. What is named, running or waiting to be applied stays, and so does the evidence for the audit log."""

import shutil
from collections.abc import Iterator

from envbuild_attest.admission.gather.cache import cache_folder
from envbuild_builder import upkeep as builder_upkeep
from envbuild_core.audit.log import AuditLog
from envbuild_core.files import is_leased, locked, remove_tree, write_atomic
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS, read_attestations
from envbuild_core.image.store import Store
from envbuild_core.upkeep import Garbage, disk_usage
from envbuild_runtime import upkeep as runtime_upkeep
from envbuild_runtime.workspace.changes import garbage as workspace_upkeep


def collect(home: Home, *, dry_run: bool = False, everything: bool = False) -> list[Garbage]:
    """With `everything`, what only makes the next build or start faster goes too."""
    store = Store(home)
    with locked(home.lock_file("gc")):
        garbage = list(_leftovers(home, dry_run))
        images = list(_images(store, dry_run))
        keep = set(store.digests()) - {item.name for item in images}
        return [
            *garbage,
            *images,
            *_verdicts(home, keep, dry_run),
            *runtime_upkeep.collect(home, set() if everything else keep, dry_run),
            *workspace_upkeep.collect(home, dry_run),
            *builder_upkeep.collect(home, keep, dry_run, everything=everything),
        ]


def _leftovers(home: Home, dry_run: bool) -> Iterator[Garbage]:
    """Scratch folders whose process died."""
    with locked(home.lock_file("tmp")):
        dead = [path for path in home.temporary.glob("*") if not is_leased(path)]
    for path in dead:
        yield Garbage("leftover", path.name, disk_usage(path))
        if not dry_run:
            remove_tree(path)


def _images(store: Store, dry_run: bool) -> Iterator[Garbage]:
    waiting = workspace_upkeep.images_in_use(store.home)
    for digest in store.digests():
        folder = store.folder(digest)
        with store.home.scratch() as bin_, store.lock():
            if digest in waiting or is_leased(folder) or any(tag.digest == digest for tag in store.tags()):
                continue
            size = disk_usage(folder)
            if not dry_run:
                if AuditLog(store.home.audit_log).mentions(digest):
                    _keep_evidence(store, digest)
                folder.rename(bin_ / "image")
        yield Garbage("image", digest, size)


def _keep_evidence(store: Store, digest: str) -> None:
    """Copy the manifest, config and bundles to the image's record, beside any that an earlier `gc` put there."""
    record = store.record(digest)
    with store.home.scratch() as staged:
        kept = read_attestations(record)
        for attestation in read_attestations(store.folder(digest)):
            if all(attestation.files != old.files for old in kept):
                attestation.write(staged / "attestation")
                target = record / ATTESTATIONS / attestation.folder
                target.parent.mkdir(parents=True, exist_ok=True)
                (staged / "attestation").rename(f"{target}.{len(kept)}" if target.exists() else target)
        for document in store.folder(digest).glob("*.json"):
            write_atomic(record / document.name, document.read_bytes())


def _verdicts(home: Home, keep: set[str], dry_run: bool) -> Iterator[Garbage]:
    for folder in cache_folder(home).glob("*"):
        if (digest := f"sha256:{folder.name}") not in keep:
            yield Garbage("scan", digest, disk_usage(folder))
            if not dry_run:
                shutil.rmtree(folder, ignore_errors=True)  # an admission may be writing there right now
