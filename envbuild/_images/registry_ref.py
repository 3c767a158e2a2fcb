"""References to images in an OCI registry, written `oci://registry/repository` with `:tag` or `@digest`."""

from dataclasses import dataclass

from envbuild_attest.admission import AskedName, Candidate
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding, Bindings
from envbuild_core.image.store import Store
from envbuild_core.net.registry.reference import RegistryReference


@dataclass(frozen=True)
class RegistryRef:
    """A reference to an image in a registry, by tag or by digest."""

    reference: RegistryReference

    @classmethod
    def parse(cls, text: str) -> "RegistryRef":
        """Parse an `oci://` reference, or raise `InputError`."""
        return cls(RegistryReference.parse(text))

    def locate(self, home: Home) -> Candidate:
        """Pull the image into the store and return it.

        No network is used if the reference is a digest, and the store already has that image with attestations.
        """
        store, reference = Store(home), self.reference
        if reference.digest and store.has(reference.digest) and store.attestations(reference.digest):
            return Candidate(store.folder(reference.digest))

        from envbuild_core.net.registry.transfer import pull_image

        asked = self.asked_name(store.bindings())
        with pull_image(reference, store, repair=False) as digest:
            return Candidate(store.folder(digest), asked)

    def asked_name(self, bindings: Bindings) -> AskedName | None:
        """Return the tag with the binding that admission must enforce, or None if the reference is a digest.

        A tag that has no binding yet is tied to the last part of its repository's name.
        """
        reference = self.reference
        if reference.digest:
            return None
        first_pull = Binding(repository=reference.repository.rpartition("/")[2])
        return AskedName(str(reference), bindings.get(str(reference)) or bindings.get(reference.origin) or first_pull)

    def forget(self, bindings: Bindings) -> bool:
        """Drop the tag's binding, and return whether it had one."""
        return bindings.forget(str(self.reference), self.reference.origin)
