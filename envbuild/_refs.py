"""From a REF, as the user wrote it, to the folder that holds the image."""

import os
from pathlib import Path

from envbuild_core import progress
from envbuild_core.digests import is_digest, short
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image import read_manifest
from envbuild_core.manifest import LOCK, MANIFEST, Manifest
from envbuild_core.store import Store

DEFAULT_REF = "./envbuild.toml"

Reference = str | os.PathLike[str]


def locate(ref: Reference, home: Home) -> Path:
    """The image's folder, in the store or outside it. Nothing is checked here; only `oci://` uses the network."""
    store = Store(home)
    if isinstance(ref, str) and ref.startswith("oci://"):
        from envbuild._registry import fetch

        return store.folder(fetch(ref, home))
    if isinstance(ref, str) and ref.startswith("sha256:"):
        return store.folder(_stored_digest(ref, store))
    if isinstance(ref, str) and "/" not in ref and not ref.endswith(".toml") and ref not in (".", ".."):
        return store.folder(store.resolve(ref).digest)

    path = Path(ref)
    if os.path.lexists(path / MANIFEST):
        return path.resolve()
    if path.is_file():
        return _image_of_spec(path, store)
    if (path / DEFAULT_REF).is_file():
        return _image_of_spec(path / DEFAULT_REF, store)
    if path.is_dir():
        raise InputError(f"{path} is not an exported image: it has no {MANIFEST}", hint="`envbuild export` writes one")
    hint = "name an image from `envbuild images`, or start a spec with `envbuild init`" if ref == DEFAULT_REF else None
    raise InputError(f"{ref} does not exist", hint=hint)


def _stored_digest(ref: str, store: Store) -> str:
    """A whole digest, or as much of it as `envbuild images` shows."""
    if is_digest(ref):
        matches = [ref] if store.has(ref) else []
    else:
        matches = [digest for digest in store.digests() if digest.startswith(ref) and ref.startswith(short(digest))]
    if len(matches) != 1:
        raise InputError(
            f"the store has {'more than one' if matches else 'no'} image {ref}",
            hint="give at least 12 hex digits of a digest from `envbuild images`",
        )
    return matches[0]


def _image_of_spec(path: Path, store: Store) -> Path:
    from envbuild_builder.lock import read_fitting_lock
    from envbuild_builder.spec import load_spec

    spec = load_spec(path)
    tag = store.find(spec.name)
    if tag is None:
        raise InputError(
            f"`{spec.name}` has not been built", hint=f"run `envbuild lock {path} && envbuild sign {path}`"
        )
    folder = store.folder(tag.digest)
    if spec.lock_path.exists():
        try:
            current = Manifest.parse(read_manifest(folder)).layers[LOCK].digest == read_fitting_lock(spec).digest
        except EnvbuildError:
            current = False
        if not current:
            progress.warn(
                f"`{spec.name}` was not built from today's {path}; `envbuild lock && envbuild sign` renews it"
            )
    return folder
