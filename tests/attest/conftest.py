"""Fixtures that the tests of signing, evidence and the policy share. A test gets one only by asking for it."""

import shutil

import pytest
from support.samples.images import make_image
from support.servers.sigstore import running_sigstore
from support.signing import make_key


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark every test that starts a Sigstore as slow."""
    for item in items:
        if "sigstore" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def unsigned(tmp_path_factory, peer):
    """The folder of a small unsigned image that the whole run shares. A test that changes it must use `image`."""
    folder = tmp_path_factory.mktemp("unsigned") / "small"
    make_image(folder, peer)
    return folder


@pytest.fixture
def image(unsigned, tmp_path):
    """The folder of this test's own copy of the small unsigned image."""
    return shutil.copytree(unsigned, tmp_path / "image")


@pytest.fixture
def key(tmp_path):
    """A new key pair, which no policy trusts yet."""
    return make_key(tmp_path)


@pytest.fixture(scope="session")
def sigstore(tmp_path_factory, peer):
    """A mock Sigstore instance on loopback."""
    with running_sigstore(tmp_path_factory.mktemp("sigstore"), peer) as running:
        yield running
