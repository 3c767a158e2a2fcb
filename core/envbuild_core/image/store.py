"""The local image store.

Each image is in `images/<hex digest>/`, laid out like an export, and each file in `names/` points to an image.
Everything is prepared in a scratch folder and renamed into place, so a crash leaves the old state or the new.

Being in the store proves nothing: admission checks a stored image like any other.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild_core.digests import digest_bytes, hex_of, is_digest
from envbuild_core.errors import EnvbuildError, InputError, check_format
from envbuild_core.files import Lease, locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS, Attestation, read_attestations
from envbuild_core.image.bindings import PULLED, Binding, Bindings
from envbuild_core.image.folder import IMAGE_FILES, Image, read_config, read_manifest
from envbuild_core.image.manifest import MANIFEST, Manifest, check_image_name, is_image_name
from envbuild_core.parsing.documents import parse_object
from envbuild_core.text import did_you_mean

FORMAT = 1


@dataclass(frozen=True)
class Tag:
    """A name in the store, and the image that it points to."""

    name: str
    digest: str
    origin: str
    """`local` for an image that was built here, or else the `oci://` repository that it was pulled from."""


class Store:
    """The images, attestations and names in one home. Many processes may use it at once.

    Opening it creates the store if necessary, and refuses one that is in a newer format.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.root = home.data / "store"
        self.images = self.root / "images"
        marker = self.root / "format"
        if not marker.exists():
            write_atomic(marker, f"{FORMAT}\n".encode())
        version = marker.read_text(errors="replace").strip()
        check_format(f"the store in {self.root}", int(version) if version.isdecimal() else None, FORMAT)

    def lock(self, *, shared: bool = False) -> AbstractContextManager[None]:
        """Return the store's lock, which should be held only briefly and is not re-entrant.

        Hold it shared to read the store or to take a lease, and exclusively to change anything.
        """
        return locked(self.home.lock_file("store"), shared=shared)

    def folder(self, digest: str) -> Path:
        """Return the folder for the image with `digest`, whether or not the store has that image."""
        if not is_digest(digest):
            raise InputError(f"{digest!r} is not a digest", hint="write sha256: and 64 hex digits")
        return self.images / hex_of(digest)

    def record(self, digest: str) -> Path:
        """Return the folder in which `gc` preserves a removed image's manifest, config and attestations.

        `gc` does so for images that the audit log mentions.
        """
        return self.root / "records" / self.folder(digest).name

    def has(self, digest: str) -> bool:
        """Return whether the store has an image under `digest`, without checking its content."""
        return (self.folder(digest) / MANIFEST).exists()

    def digests(self) -> list[str]:
        """Return the digests of all stored images, sorted."""
        return sorted(f"sha256:{path.parent.name}" for path in self.images.glob(f"*/{MANIFEST}"))

    @contextmanager
    def keep(self, digest: str) -> Iterator[Path]:
        """Yield a stored image's folder, and keep `gc` from removing it during the block."""
        with self.lock(shared=True):
            if not self.has(digest):
                raise InputError(f"the store has no image {digest}", hint="`envbuild images` lists what it has")
            lease = Lease(self.folder(digest))
        with closing(lease):
            yield self.folder(digest)

    def open(self, digest: str) -> Image:
        """Open a stored image. The caller must close it."""
        with self.keep(digest) as folder:
            return Image(folder)

    @contextmanager
    def add(self, staged: Path) -> Iterator[str]:
        """Move an image into the store and yield its digest, keeping `gc` from removing it during the block.

        `staged` is a `Home.scratch` folder that holds an image which the caller has checked. If the store already has
        that image, its files are replaced, which repairs any damage, and its attestations are kept.
        """
        digest = digest_bytes(read_manifest(staged))
        folder = self.folder(digest)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with self.lock():
            if folder.exists():
                for name in IMAGE_FILES:
                    (staged / name).replace(folder / name)
            else:
                staged.rename(folder)
            lease = Lease(folder)
        with closing(lease):
            yield digest

    def attestations(self, digest: str) -> list[Attestation]:
        """Return the attestations of a stored image, without verifying them."""
        with self.lock(shared=True):
            return read_attestations(self.folder(digest))

    def attach(self, digest: str, attestation: Attestation, *, supersedes: Iterable[str] = ()) -> None:
        """Add an attestation to a stored image, and then remove the signers' folders named in `supersedes`.

        Nothing is added if a folder already has the same files, and that folder is never removed. A folder's name does
        not prove who signed, so an existing folder with the new one's name is renamed and kept, unless it is in
        `supersedes`.
        """
        parent = self.folder(digest) / ATTESTATIONS
        with self.home.scratch() as scratch, self.lock():
            held = {old.folder: old for old in read_attestations(self.folder(digest))}
            outdated = set(supersedes) & held.keys()
            if same := [name for name, old in held.items() if old.files == attestation.files]:
                outdated.difference_update(same)
            else:
                attestation.write(scratch / "new")
                parent.mkdir(exist_ok=True)
                if (target := parent / attestation.folder).exists():
                    aside = target.rename(parent / f"{attestation.folder[:90]}.{os.urandom(4).hex()}")
                    outdated = {aside.name if name == attestation.folder else name for name in outdated}
                (scratch / "new").rename(target)
            # Renaming into the scratch folder removes each folder in one step, so no reader sees half of one.
            for number, name in enumerate(outdated):
                (parent / name).rename(scratch / str(number))

    def tag(self, name: str, digest: str, origin: str = "local") -> None:
        """Point `name` at an image.

        A new name is bound to that image's signed name. A name that is already bound keeps its binding.
        """
        tag = Tag(check_image_name(name), digest, origin)
        bindings = self.bindings()
        if signed_names := self._signed_names(digest):
            bindings.set_first(name, Binding(signed_names))
        if self.find(name) != tag:
            with self.lock():
                write_atomic(self.root / "names" / name, json.dumps(asdict(tag)).encode() + b"\n")

    def untag(self, name: str) -> None:
        """Remove a name and its binding. The image stays until `gc` removes it."""
        with self.lock():
            (self.root / "names" / self.resolve(name).name).unlink()
        self.bindings().forget(name)

    def bindings(self) -> Bindings:
        """Return the record of which signed name each of this store's names and pulled tags stands for."""
        return Bindings(self.root / "bindings.json", self.home.lock_file("bindings"), self._initial_bindings)

    def find(self, name: str) -> Tag | None:
        """Return the tag called `name`, or None if there is none."""
        if not is_image_name(name):
            return None
        try:
            value = json.loads((self.root / "names" / name).read_bytes())
        except FileNotFoundError:
            return None
        return Tag(name, value["digest"], value["origin"])

    def resolve(self, name: str) -> Tag:
        """Return the tag called `name`, or raise an `InputError` that suggests what to do."""
        if tag := self.find(name):
            return tag
        hint = did_you_mean(name, (tag.name for tag in self.tags()))
        raise InputError(
            f"the store has no image named {name!r}",
            hint=hint or f"make it with `envbuild sign`, fetch it with `envbuild pull`, or write ./{name} for a folder",
        )

    def tags(self) -> list[Tag]:
        """Return all the tags, sorted by name."""
        return [tag for path in sorted(self.root.glob("names/*")) if (tag := self.find(path.name))]

    def _signed_names(self, digest: str) -> tuple[str, ...]:
        """Return a stored image's signed name as a tuple of one, or an empty tuple if it cannot be read."""
        try:
            folder = self.folder(digest)
            return (read_config(folder, Manifest.parse(read_manifest(folder))).name,)
        except EnvbuildError:
            return ()

    def _initial_bindings(self) -> dict[str, Binding]:
        """Return the bindings for a store that has no `bindings.json`: each name is bound to what it means now.

        Such a store records which repositories an image was pulled from, but not which tags. So each repository is
        bound to the signed names of all the images that came from it.
        """
        bindings = {}
        for tag in self.tags():
            if names := self._signed_names(tag.digest):
                bindings[tag.name] = Binding(names)
        for digest in self.digests():
            pulled = self.folder(digest) / PULLED
            if not pulled.exists():
                continue
            for origin in parse_object(pulled.read_bytes(), str(pulled)):
                earlier = bindings.get(origin, Binding()).signed_names
                bindings[origin] = Binding(tuple(sorted({*earlier, *self._signed_names(digest)})))
        return bindings
