"""Pushing images to an OCI registry, and pulling them. Neither admits anything: a boot or `verify` does."""

from contextlib import closing
from dataclasses import dataclass

from envbuild import _refs
from envbuild_attest.admission.source import Source
from envbuild_core import progress
from envbuild_core.audit import AuditLog
from envbuild_core.home import Home
from envbuild_core.image import Image
from envbuild_core.manifest import check_image_name
from envbuild_core.registry.reference import Reference
from envbuild_core.store import Store


@dataclass(frozen=True)
class PushedImage:
    digest: str
    reference: str
    """`oci://registry/repository@sha256:…`, which names this image for good."""
    uploaded_bytes: int
    """The size of the layers that the registry did not have."""


@dataclass(frozen=True)
class PulledImage:
    digest: str
    name: str | None
    """None when the image's own name already means an image from elsewhere."""


def push(ref: _refs.Reference, target: str) -> PushedImage:
    """Push an image with its attestations to `oci://registry/repository:tag`."""
    from envbuild_core.registry.transfer import push_image

    reference = Reference.parse(target)
    home = Home.current()
    folder = _refs.locate(ref, home)
    with closing(Source(folder, home)) as source, Image(folder) as image:
        if not source.attestations:
            progress.warn("the image is not signed, so no host will admit it")
        with progress.step(f"Pushing {image.config.name} to {reference}"):
            sent = push_image(image, source.attestations, reference)
    AuditLog(home.audit_log).record("push", image=image.digest, name=image.config.name, reference=str(reference))
    return PushedImage(image.digest, f"{reference.origin}@{image.digest}", sent)


def pull(ref: str, *, name: str | None = None) -> PulledImage:
    """Bring `oci://registry/repository:tag` into the store, or refresh its attestations, and name it."""
    from envbuild_core.registry.transfer import pull_image

    reference = Reference.parse(ref)
    if name is not None:
        check_image_name(name)
    home = Home.current()
    store = Store(home)
    with pull_image(reference, store, repair=True) as digest, store.open(digest) as image:
        if not store.attestations(digest):
            progress.warn(f"{reference} has no attestations, so no host will admit it")
        if name is None:
            name = _own_name(image, reference, store)
        else:
            store.tag(name, digest, reference.origin)
    AuditLog(home.audit_log).record("pull", image=digest, name=name, reference=str(reference))
    return PulledImage(digest, name)


def fetch(ref: str, home: Home) -> str:
    """The digest of an `oci://` REF, now in the store. One given by digest and already there needs no network."""
    reference = Reference.parse(ref)
    store = Store(home)
    if reference.digest and store.has(reference.digest) and store.attestations(reference.digest):
        return reference.digest

    from envbuild_core.registry.transfer import pull_image

    with pull_image(reference, store, repair=False) as digest:
        return digest


def _own_name(image: Image, reference: Reference, store: Store) -> str | None:
    """A registry chooses what an image calls itself, so it may not take over a name that it did not give."""
    name = image.config.name
    tag = store.find(name)
    if tag is None or tag.origin == reference.origin:
        store.tag(name, image.digest, reference.origin)
    elif tag.digest != image.digest:
        where = "built here" if tag.origin == "local" else f"from {tag.origin}"
        progress.warn(f"`{name}` is an image {where} and stays so; give this one another name with --as")
        return None
    return name
