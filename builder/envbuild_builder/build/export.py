"""`export --sources`: a folder from which anyone can build the same image with no network."""

import os
import shutil
from pathlib import Path

from envbuild_builder.build import planning
from envbuild_builder.build.flakes import locked_outputs, realise_packages
from envbuild_builder.build.nix_store import open_nix
from envbuild_builder.build.records import BUILD_LOCK, all_records
from envbuild_builder.build.sources import (
    EXPORTED_CLOSURE,
    EXPORTED_DOWNLOADS,
    Sources,
    copy_entries,
    flake_entries,
    local_entries,
    reachable,
)
from envbuild_builder.ecosystems.flakes.resolver import references
from envbuild_builder.lock.file import input_files
from envbuild_builder.spec.loading import load_spec
from envbuild_core import progress
from envbuild_core.digests import short
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.files import locked
from envbuild_core.home import Home


def write_sources(digest: str, target: Path, guest: Path, home: Home) -> None:
    """Local files keep their places relative to the spec, and the downloads go beside it."""
    with locked(home.lock_file(BUILD_LOCK), shared=True):
        sources = _find(digest, guest, home)
        spec, folder = sources.spec, sources.spec.folder.resolve()
        entries = list(local_entries(spec))
        for flake in (each for each in references(spec) if each.local):
            entries += flake_entries(reachable(spec, flake.flake, flake.text), spec)
        named = [spec.path, spec.lock_path, *input_files(spec)]
        read = {Path(os.path.normpath(folder / os.path.relpath(file, spec.folder))): file for file in named}
        top = Path(os.path.commonpath([folder, *(path for path, _ in entries), *read]))
        copy_entries(entries, top, target)
        for place, file in read.items():
            if not (copy := target / place.relative_to(top)).exists() and not copy.is_symlink():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        _write_downloads(sources, target / folder.relative_to(top), home)
    copied = Path(target.name, folder.relative_to(top), spec.path.name)
    progress.note(f"To rebuild, in the exported folder: envbuild build {copied} --expect {digest}")


def _find(digest: str, guest: Path, home: Home) -> Sources:
    """The sources that gave this image, if they are still as they were."""
    builds = [
        (Path(path), record.key) for record in all_records(home) if record.digest == digest for path in record.specs
    ]
    for path, key in builds:
        try:
            sources = Sources.read(load_spec(path), guest)
        except (EnvbuildError, OSError):
            continue
        if sources.key == key:
            return sources
    problem = f"{builds[0][0]}, its files or envbuild changed since it was built" if builds else "it was not built here"
    raise InputError(
        f"the sources of {short(digest)} are not at hand: {problem}",
        hint=f"run `envbuild build --expect {digest}` in a checkout of its sources, and export to elsewhere",
    )


def _write_downloads(sources: Sources, beside_spec: Path, home: Home) -> None:
    (beside_spec / EXPORTED_DOWNLOADS).mkdir()
    for sha256, file in planning.downloaded(sources.lock.artifacts(), sources.spec, home).items():
        shutil.copyfile(file, beside_spec / EXPORTED_DOWNLOADS / sha256)
    if paths := locked_outputs(sources.lock):
        with open_nix(home) as nix:
            realise_packages(nix, sources.spec, sources.lock, trust_cache=True)
            closure = nix.each("--query", "--requisites", paths=paths)
            nix.run("nix-store", "--export", *closure, stdout=beside_spec / EXPORTED_CLOSURE)
