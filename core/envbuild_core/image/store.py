"""The local image store: `images/<hex digest>/` laid out like an export, and `names/<name>` pointing into it.

Everything is prepared in a scratch folder and renamed into place, so a crash leaves the old state or the new.
Being in the store proves nothing: admission checks a stored image like any other.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild_core.digests import digest_bytes, hex_of, is_digest
from envbuild_core.errors import InputError, check_format
from envbuild_core.files import Lease, locked, write_atomic
from envbuild_core.home import Home
from envbuild_core.image.attestations import ATTESTATIONS, Attestation, read_attestations
from envbuild_core.image.bindings import Binding, Bindings
from envbuild_core.image.folder import IMAGE_FILES, Image, read_manifest
from envbuild_core.image.manifest import MANIFEST, check_image_name, is_image_name
from envbuild_core.text import did_you_mean

FORMAT = 1


@dataclass(frozen=True)
class Tag:
    name: str
    digest: str
    origin: str
    """`local` for an image built here, else the `oci://` repository that it was pulled from."""


class Store:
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
        """Held briefly: shared to read or take a lease, exclusive to change anything. It is not re-entrant."""
        return locked(self.home.lock_file("store"), shared=shared)

    def folder(self, digest: str) -> Path:
        if not is_digest(digest):
            raise InputError(f"{digest!r} is not a digest", hint="write sha256: and 64 hex digits")
        return self.images / hex_of(digest)

    def record(self, digest: str) -> Path:
        """Where `gc` leaves the manifest, config and attestations of an image that the audit log mentions."""
        return self.root / "records" / self.folder(digest).name

    def has(self, digest: str) -> bool:
        return (self.folder(digest) / MANIFEST).exists()

    def digests(self) -> list[str]:
        return sorted(f"sha256:{path.parent.name}" for path in self.images.glob(f"*/{MANIFEST}"))

    @contextmanager
    def keep(self, digest: str) -> Iterator[Path]:
        """The image's folder, which `gc` leaves alone during the block."""
        with self.lock(shared=True):
            if not self.has(digest):
                raise InputError(f"the store has no image {digest}", hint="`envbuild images` lists what it has")
            lease = Lease(self.folder(digest))
        try:
            yield self.folder(digest)
        finally:
            lease.close()

    def open(self, digest: str) -> Image:
        with self.keep(digest) as folder:
            return Image(folder)

    @contextmanager
    def add(self, staged: Path) -> Iterator[str]:
        """Move a checked image in from a `Home.scratch` folder and give its digest, kept from `gc` during the block.

        An image that is already there keeps its attestations and gets the new files, which repairs any damage.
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
        try:
            yield digest
        finally:
            lease.close()

    def attestations(self, digest: str) -> list[Attestation]:
        with self.lock(shared=True):
            return read_attestations(self.folder(digest))

    def attach(self, digest: str, attestation: Attestation, *, supersedes: Iterable[str] = ()) -> None:
        """Add a signer's folder, then drop the folders named in `supersedes`.

        A folder's name proves nothing, so one of the same name is set aside under another unless it is superseded.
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
            for number, name in enumerate(outdated):
                (parent / name).rename(scratch / str(number))

    def tag(self, name: str, digest: str, origin: str = "local") -> None:
        """Point `name` at an image. A new name is bound to that image's signed name, and an old one stays bound."""
        tag, bindings = Tag(check_image_name(name), digest, origin), self.bindings()
        if signed_names := bindings.signed_names(digest):
            bindings.set_first(name, Binding(signed_names))
        if self.find(name) != tag:
            with self.lock():
                write_atomic(self.root / "names" / name, json.dumps(asdict(tag)).encode() + b"\n")

    def untag(self, name: str) -> None:
        """Drop a name together with its binding."""
        with self.lock():
            (self.root / "names" / self.resolve(name).name).unlink()
        self.bindings().forget(name)

    def bindings(self) -> Bindings:
        """The signed names that this store's names, and the tags that it has pulled, stand for."""
        return Bindings(self)

    def find(self, name: str) -> Tag | None:
        if not is_image_name(name):
            return None
        try:
            value = json.loads((self.root / "names" / name).read_bytes())
        except FileNotFoundError:
            return None
        return Tag(name, value["digest"], value["origin"])

    def resolve(self, name: str) -> Tag:
        if tag := self.find(name):
            return tag
        hint = did_you_mean(name, (tag.name for tag in self.tags()))
        raise InputError(
            f"the store has no image named {name!r}",
            hint=hint or f"make it with `envbuild sign`, fetch it with `envbuild pull`, or write ./{name} for a folder",
        )

    def tags(self) -> list[Tag]:
        return [tag for path in sorted(self.root.glob("names/*")) if (tag := self.find(path.name))]
