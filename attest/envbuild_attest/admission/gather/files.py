"""The bytes that admission judges. Each is read once, and an outside image is judged only by its private copy."""

from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from envbuild_attest.admission.signers import Endorsement
from envbuild_core.digests import digest_bytes, hex_of
from envbuild_core.errors import DigestMismatchError
from envbuild_core.home import Home
from envbuild_core.image.attestations import Attestation, read_attestations
from envbuild_core.image.folder import Image, copy_image, read_config, read_manifest
from envbuild_core.image.manifest import MANIFEST, ImageConfig, Manifest
from envbuild_core.image.store import Store


class Source:
    def __init__(self, folder: Path, home: Home) -> None:
        self.home = home
        self._folder = folder
        self._stack = ExitStack()
        self._copy: Path | None = None
        self._hashed_at: datetime | None = None

    @cached_property
    def digest(self) -> str:
        digest = digest_bytes(self._manifest_bytes)
        if self._stored and hex_of(digest) != self._folder.name:
            raise DigestMismatchError(f"the {MANIFEST} of the stored image sha256:{self._folder.name} has changed")
        return digest

    @cached_property
    def attestations(self) -> list[Attestation]:
        return self.attestations_in(self._folder)

    def attestations_in(self, folder: Path) -> list[Attestation]:
        """The attestations that `folder`, which holds this image or a copy of it, has at this moment."""
        return (
            self._store.attestations(self.digest) if folder.parent == self._store.images else read_attestations(folder)
        )

    def check_bytes(self) -> datetime:
        """Hash every byte against the manifest unless that has been done, and return when it was."""
        if self._hashed_at is None:
            self.image.check_chunks()
            self._hashed_at = datetime.now(UTC)
        return self._hashed_at

    @cached_property
    def config(self) -> ImageConfig:
        """The config alone, checked against the manifest. Reading it copies nothing."""
        return read_config(self._folder, self._manifest)

    @cached_property
    def image(self) -> Image:
        if self._stored:
            folder = self._stack.enter_context(self._store.keep(self.digest))
        else:
            folder = self._copy = self._stack.enter_context(self.home.scratch())
            copy_image(self._folder, folder, self._manifest)
        return self._stack.enter_context(Image(folder, self._manifest))

    def keep(self, endorsements: Sequence[Endorsement]) -> None:
        """Move the copy of an authentic outside image into the store, with the attestations that counted."""
        if self._copy is None:
            return
        self._stack.enter_context(self._store.add(self._copy))
        self._copy, self.image.folder = None, self._store.folder(self.digest)
        held = {attestation.folder for attestation in self._store.attestations(self.digest)}
        for endorsement in endorsements:
            if endorsement.signer.id not in held:
                self._store.attach(self.digest, Attestation(endorsement.signer.id, endorsement.attestation.files))

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def _store(self) -> Store:
        return Store(self.home)

    @cached_property
    def _stored(self) -> bool:
        return self._folder.parent == self._store.images

    @cached_property
    def _manifest_bytes(self) -> bytes:
        return read_manifest(self._folder)

    @cached_property
    def _manifest(self) -> Manifest:
        return Manifest.parse(self._manifest_bytes)
