"""`envbuild export --sources`: writing a folder from which anyone can build the same image with no network."""

import os
import shutil
from pathlib import Path

from envbuild_builder.build import planning
from envbuild_builder.build.records import all_records
from envbuild_builder.build.sources import Sources
from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.lock.file import input_files
from envbuild_builder.paths import BUILD_LOCK, EXPORTED_DOWNLOADS
from envbuild_builder.spec.local_files import copy_entries, local_entries
from envbuild_builder.specfile.loading import load_spec
from envbuild_core import progress
from envbuild_core.digests import short
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.files import locked
from envbuild_core.home import Home


def write_sources(digest: str, target: Path, guest: Path, home: Home) -> None:
    """Write the sources of the image `digest`, which was built here, to `target`.

    Local files keep their places relative to the spec, even those outside its folder. The downloads go beside the spec.
    """
    with locked(home.lock_file(BUILD_LOCK), shared=True):
        sources = _find_sources(digest, guest, home)
        spec, folder = sources.spec, sources.spec.folder.resolve()
        entries = list(local_entries(spec))
        for ecosystem in ECOSYSTEMS.values():
            entries += ecosystem.source_entries(spec)
        named = [spec.path, spec.lock_path, *input_files(spec)]
        read = {Path(os.path.normpath(folder / os.path.relpath(file, spec.folder))): file for file in named}
        top = Path(os.path.commonpath([folder, *(path for path, _ in entries), *read]))
        copy_entries(entries, top, target)
        for place, file in read.items():
            copy = target / place.relative_to(top)
            if not copy.exists() and not copy.is_symlink():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        _write_downloads(sources, target / folder.relative_to(top) / EXPORTED_DOWNLOADS, home)
    copied = Path(target.name, folder.relative_to(top), spec.path.name)
    progress.note(f"To rebuild, in the exported folder: envbuild build {copied} --expect {digest}")


def _find_sources(digest: str, guest: Path, home: Home) -> Sources:
    """Return the sources that gave an image, or raise `InputError` if they have changed since."""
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


def _write_downloads(sources: Sources, folder: Path, home: Home) -> None:
    """Fill the new `folder` with every download, and with whatever else an ecosystem needs to build offline."""
    folder.mkdir()
    for sha256, file in planning.downloaded(sources.lock.artifacts(), sources.spec, home).items():
        shutil.copyfile(file, folder / sha256)
    for name, section in sources.lock.sections.items():
        ECOSYSTEMS[name].export_store(sources.spec, section, folder, home)
