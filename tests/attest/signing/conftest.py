"""Fixtures for the tests of signing."""

import os
import shutil

import pytest
from support.signing import build_record, store_image

from envbuild._images.sign import sign_image
from envbuild_attest.signing.options import SigningOptions, choose_signatory
from envbuild_builder.build.records import all_records
from envbuild_core.home import Home
from envbuild_core.image.folder import IMAGE_FILES
from envbuild_core.image.store import Store


@pytest.fixture
def sign_small(unsigned):
    """A function that stores the small image in the current home, and signs it as `sign` does after a build."""

    def sign(*, expected=(), **options):
        home = Home.current()
        digest = store_image(unsigned, home)
        with Store(home).open(digest) as stored, choose_signatory(SigningOptions(**options), home) as signatory:
            return sign_image(digest, build_record(stored), list(expected), signatory, home)

    return sign


@pytest.fixture
def built(workshop, base_image, home, tmp_path):
    """A folder with the reference image's spec and lock, which the current home has built but not signed."""
    shared = Store(Home.at(workshop.home))
    digest = shared.resolve(base_image).digest
    folder = Store(home).folder(digest)
    folder.mkdir(parents=True)
    for name in IMAGE_FILES:
        try:
            os.link(shared.folder(digest) / name, folder / name)
        except OSError:
            shutil.copy2(shared.folder(digest) / name, folder / name)
    for record in all_records(shared.home):
        record.save(home)
    return shutil.copytree(workshop.spec(base_image).parent, tmp_path / "project")
