"""A real registry on loopback, and small signed images to push to it."""

import os
import shutil

import pytest
from support.samples.images import make_image
from support.servers.registry import running_registry, sign_in
from support.signing import make_key, sign_folder, write_policy

from envbuild_core.net.registry import connection


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "registry" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """An empty Docker configuration folder, so that no test sees the user's own logins. Retries do not pause."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    for name in ("REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(connection, "_FIRST_PAUSE_SECONDS", 0)
    (tmp_path / "docker").mkdir()
    return tmp_path / "docker"


@pytest.fixture(scope="session")
def registry(tmp_path_factory, peer):
    with running_registry(tmp_path_factory.mktemp("registry"), peer) as running:
        yield running


@pytest.fixture
def repository(registry, docker_config):
    """The address of a new repository, to which the user has signed in."""
    sign_in(docker_config, registry.address)
    return f"oci://{registry.address}/envs/{os.urandom(4).hex()}"


@pytest.fixture
def key(tmp_path, home):
    """A key that the current home trusts."""
    key = make_key(tmp_path)
    write_policy(home.policy, key)
    return key


@pytest.fixture
def new_image(tmp_path, peer, key):
    """A function that makes the folder of a signed image which no other test has, with a root of about 1 MB."""

    def make(name="small"):
        folder = tmp_path / os.urandom(4).hex()
        make_image(folder, peer, {"opt/noise": os.urandom(500_000).hex()}, name=name)
        shutil.rmtree(folder.with_name(folder.name + ".tree"))
        sign_folder(folder, key)
        return folder

    return make


@pytest.fixture
def image(new_image):
    return new_image()


@pytest.fixture
def through(registry, repository, docker_config):
    """A function that signs in to a server in front of the registry, and returns the repository's address there."""

    def address(front):
        sign_in(docker_config, front.address)
        return repository.replace(registry.address, front.address)

    return address
