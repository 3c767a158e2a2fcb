"""An `oci://` reference to an image."""

from dataclasses import dataclass

from envbuild_attest.admission import AskedName, Candidate
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding, Bindings
from envbuild_core.image.store import Store
from envbuild_core.net.registry.reference import RegistryReference


@dataclass(frozen=True)
class RegistryRef:
    """A repository with a tag or a digest."""

    reference: RegistryReference

    @classmethod
    def parse(cls, text: str) -> "RegistryRef":
        return cls(RegistryReference.parse(text))

    def locate(self, home: Home) -> Candidate:
        """Bring the image into the store. One that is given by digest and is there already needs no network."""
        store, reference = Store(home), self.reference
        if reference.digest and store.has(reference.digest) and store.attestations(reference.digest):
            return Candidate(store.folder(reference.digest))

        from envbuild_core.net.registry.transfer import pull_image

        asked = self.asked_name(store.bindings())
        with pull_image(reference, store, repair=False) as digest:
            return Candidate(store.folder(digest), asked)

    def asked_name(self, bindings: Bindings) -> AskedName | None:
        """The tag with its binding, or with what its first pull demands. A digest asks for no name."""
        reference = self.reference
        if reference.digest:
            return None
        first_pull = Binding(repository=reference.repository.rpartition("/")[2])
        return AskedName(str(reference), bindings.get(str(reference)) or bindings.get(reference.origin) or first_pull)

    def forget(self, bindings: Bindings) -> bool:
        """Drop the tag's binding, and say whether it had one."""
        return bindings.forget(str(self.reference), self.reference.origin)
