"""The local image store."""

import pytest
from support.samples.images import make_image

from envbuild_core.errors import UnsupportedFormatError
from envbuild_core.image.attestations import SBOM_BUNDLE, Attestation
from envbuild_core.image.store import Store


def test_an_attestation_never_displaces_another_unless_it_supersedes_it(home, peer):
    store = Store(home)
    with home.scratch() as scratch:
        make_image(scratch / "image", peer)
        with store.add(scratch / "image") as digest:
            pass

    def attach(content, **options):
        store.attach(digest, Attestation("signer", {SBOM_BUNDLE: content}), **options)
        return [each.files[SBOM_BUNDLE] for each in store.attestations(digest)]

    assert attach(b"first") == attach(b"first") == [b"first"]
    assert attach(b"second") == [b"second", b"first"]
    assert attach(b"third", supersedes=["signer"]) == [b"third", b"first"]


def test_a_newer_store_is_refused_by_name(home):
    (Store(home).root / "format").write_text("2\n")
    with pytest.raises(UnsupportedFormatError, match=r"the store in .* has format version 2"):
        Store(home)
