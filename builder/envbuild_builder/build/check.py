"""`envbuild build --check`: building an image again in an empty Nix store, and naming the files that differ."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from envbuild_attest.scan.erofs import ErofsTree
from envbuild_builder.build import planning
from envbuild_builder.build.sources import Sources
from envbuild_builder.nix_store.client import NixStore
from envbuild_builder.nix_store.errors import BuildError
from envbuild_core import progress
from envbuild_core.home import Home
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import ROOTFS, VERITY
from envbuild_core.text import count

_SHOWN_FILES = 40


def check_reproducible(sources: Sources, first: Path, home: Home) -> None:
    """Raise `BuildError` unless building again from the downloads gives the image in the folder `first`."""
    spec = sources.spec
    with progress.step(f"Building {spec.name} again, from the downloads"), home.scratch() as scratch:
        nix = NixStore(scratch / "store", scratch)
        prepared = planning.prepare_store(nix, sources, trust_cache=True)
        plan = planning.evaluate(nix, sources, prepared, variant=None)
        planning.provide_downloads(nix, plan, sources, home)
        nix.realise(plan.derivation, use_caches=False)
        planning.stage(nix, plan, sources, scratch / "image")
        found = differences(first, scratch / "image")
    if found:
        more = [f"and {len(found) - _SHOWN_FILES:,} more"] if len(found) > _SHOWN_FILES else []
        title = f"{spec.name} is not reproducible: a second build differs in {count(len(found), 'file')}"
        raise BuildError(
            "\n".join([title, *found[:_SHOWN_FILES], *more]),
            hint="something writes a time or a random value there: fix or remove those files in `setup`",
        )
    progress.note(f"A second build of {spec.name} gave the same digest")


def differences(first: Path, second: Path) -> list[str]:
    """Return a line for each file that differs between the images in two folders."""
    with Image(first) as one, Image(second) as other:
        if one.digest == other.digest:
            return []
        layers = [name for name, layer in one.manifest.layers.items() if layer != other.manifest.layers[name]]
        files = list(_root_differences(one, other)) if ROOTFS in layers else []
    if files:  # These say more than the names of the two layers that hold the root.
        return files + [name for name in layers if name not in (ROOTFS, VERITY)]
    return layers or ["config.json"]


def _root_differences(one: Image, other: Image) -> Iterator[str]:
    before, after = _files(one), _files(other)
    for path in sorted(before.keys() | after.keys()):
        if path not in before or path not in after:
            yield f"{path} (only in the {'first' if path in before else 'second'} build)"
        elif changed := [aspect for aspect, value in before[path].items() if after[path][aspect] != value]:
            yield f"{path} ({', '.join(changed)})"


def _files(image: Image) -> dict[str, dict[str, object]]:
    """Return the content, mode and owner of each entry of an image's root, by path."""
    tree = ErofsTree(image.fileno(ROOTFS))
    files: dict[str, dict[str, object]] = {}
    for entry in tree.entries():
        content = entry.target
        if entry.kind == "file":
            digest = hashlib.sha256()
            with tree.open(entry.path) as file:
                while data := file.read(1 << 20):
                    digest.update(data)
            content = digest.hexdigest()
        files[entry.path] = {"content": (entry.kind, content), "mode": entry.mode, "owner": (entry.uid, entry.gid)}
    return files
