"""Pushing images to an OCI registry, and pulling them. Neither admits anything: a boot or `verify` does."""

from contextlib import closing
from dataclasses import dataclass, replace

from envbuild._images import refs
from envbuild._images.registry_ref import RegistryRef
from envbuild_attest.admission import AskedName
from envbuild_attest.admission.gather.files import ImageFiles
from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home
from envbuild_core.image.bindings import Binding
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import check_image_name
from envbuild_core.image.store import Store
from envbuild_core.net.registry.reference import RegistryReference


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


def push(ref: refs.RegistryReference, target: str) -> PushedImage:
    """Push an image with its attestations to `oci://registry/repository:tag`."""
    from envbuild_core.net.registry.transfer import push_image

    reference = RegistryReference.parse(target)
    home = Home.current()
    folder = refs.locate(ref, home)
    with closing(ImageFiles(folder, home)) as source, Image(folder) as image:
        if not source.read_attestations():
            progress.warn("the image is not signed, so no host will admit it")
        with progress.step(f"Pushing {image.config.name} to {reference}"):
            sent = push_image(image, source.read_attestations(), reference)
    AuditLog(home.audit_log).record("push", image=image.digest, name=image.config.name, reference=str(reference))
    return PushedImage(image.digest, f"{reference.origin}@{image.digest}", sent)


def pull(ref: str, *, name: str | None = None) -> PulledImage:
    """Bring `oci://registry/repository:tag` into the store, or refresh its attestations, and name it."""
    from envbuild_core.net.registry.transfer import pull_image

    source = RegistryRef.parse(ref)
    if name is not None:
        check_image_name(name)
    home, reference = Home.current(), source.reference
    store = Store(home)
    bindings = store.bindings()
    asked = source.asked_name(bindings)
    with pull_image(reference, store, repair=True) as digest, store.open(digest) as image:
        if not store.attestations(digest):
            progress.warn(f"{reference} has no attestations, so no host will admit it")
        signed_name = image.config.name
        # With `--as` the user has said which image this is, so the repository's name no longer has to.
        binding = Binding((signed_name,), asked.binding.repository if asked and name is None else None)
        if asked and _is_expected(asked, signed_name):
            bindings.set(asked.text, binding)
        elif asked and name is None:
            binding = replace(binding, repository=reference.repository.rpartition("/")[2])
        if name is None:
            name = _own_name(image, binding, reference, store)
        else:
            _name(name, digest, binding, reference, store)
    AuditLog(home.audit_log).record("pull", image=digest, name=name, reference=str(reference))
    return PulledImage(digest, name)


def _own_name(image: Image, binding: Binding, reference: RegistryReference, store: Store) -> str | None:
    """A registry chooses what an image calls itself, so it may not take over a name that it did not give."""
    name = image.config.name
    tag = store.find(name)
    if tag is None or tag.origin == reference.origin:
        _name(name, image.digest, binding, reference, store)
    elif tag.digest != image.digest:
        where = "built here" if tag.origin == "local" else f"from {tag.origin}"
        progress.warn(f"`{name}` is an image {where} and stays so; give this one another name with --as")
        return None
    return name


def _name(name: str, digest: str, binding: Binding, reference: RegistryReference, store: Store) -> None:
    """Point `name` at a pulled image. A name that is bound already keeps its signed name."""
    bindings = store.bindings()
    bound = bindings.set_first(name, binding)
    if _is_expected(AskedName(name, bound), binding.signed_names[0]) and binding.repository is None:
        bindings.set(name, binding)
    store.tag(name, digest, reference.origin)


def _is_expected(asked: AskedName, signed_name: str) -> bool:
    """Whether a name or tag may stand for `signed_name`. If not, the user is warned."""
    expected = asked.binding.signed_names
    if not expected or signed_name in expected:
        return True
    progress.warn(
        f"{asked.text} stands for `{expected[0]}`, and this image is `{signed_name}`, so admission will refuse it\n"
        f"if that change is meant, run `envbuild images --forget {asked.text}` and pull again"
    )
    return False
