"""A store name or a tag stands for one signed name, whatever a registry serves under it."""

import json

import pytest
from support.commands import envbuild
from support.signing import reason_codes

from envbuild import AdmissionRefused, Pool, pull, push, verify
from envbuild_core.image.store import Store


def codes(ref):
    return reason_codes(verify(ref))


@pytest.fixture
def analyst(repository):
    return f"{repository}/analyst:v1"


@pytest.fixture
def limited(home, key):
    """A policy whose only signer is trusted only for images named `ci-*`."""
    home.policy.write_text(f'[[signers]]\nkey = "{key.public}"\nimages = ["ci-*"]\n')


@pytest.mark.usefixtures("limited")
def test_on_a_first_pull_a_limited_signer_must_cover_the_repository_too(analyst, repository, new_image):
    folder = new_image("ci-x")
    pushed = push(folder, analyst)
    assert codes(analyst) == codes(analyst) == {"wrong-name"}
    assert codes(pull(analyst).name) == codes(analyst) == {"wrong-name"}
    assert "--as NAME" in verify("ci-x").reasons[0].message
    assert codes(pushed.reference) == codes(pushed.digest) == codes(folder) == set()
    assert codes(pull(analyst, name="mine").name) == codes(analyst) == set()
    push(folder, f"{repository}/ci-x:v1")
    assert codes(f"{repository}/ci-x:v1") == set()


@pytest.mark.parametrize("first_use", [verify, pull])
def test_a_tag_keeps_the_signed_name_that_it_first_had(analyst, new_image, first_use):
    push(new_image("analyst"), analyst)
    first_use(analyst)
    push(new_image("ci-x"), analyst)
    assert codes(analyst) == {"wrong-name"}
    pull(analyst, name="other")
    assert f"envbuild images --forget {analyst}" in verify(analyst).reasons[0].message
    envbuild("images", "--forget", analyst)
    assert codes(analyst) == set()


def test_a_newer_image_of_the_same_name_is_welcome(analyst, new_image):
    for _ in range(2):
        push(new_image("analyst"), analyst)
        assert codes(analyst) == codes(pull(analyst).name) == set()


def test_a_store_name_keeps_the_signed_name_that_it_first_had(analyst, new_image, caplog):
    push(new_image("analyst"), analyst)
    pull(analyst, name="prod")
    push(new_image("ci-x"), analyst)
    pull(analyst, name="prod")
    assert "prod stands for `analyst`" in caplog.text
    assert codes("prod") == {"wrong-name"}
    envbuild("images", "--forget", "prod")
    assert codes(pull(analyst, name="prod").name) == set()


@pytest.mark.usefixtures("limited")
def test_in_a_released_store_names_and_repositories_stand_for_what_they_have(analyst, new_image, home):
    push(new_image("ci-x"), analyst)
    pull(analyst)
    (Store(home).root / "bindings.json").unlink()
    assert codes("ci-x") == codes(analyst) == set()

    (Store(home).root / "bindings.json").unlink()
    other = push(new_image("ci-y"), analyst).digest
    assert codes(analyst) == {"wrong-name"}
    name = Store(home).root / "names/ci-x"
    name.write_text(json.dumps(json.loads(name.read_text()) | {"digest": other}))
    assert codes("ci-x") == {"wrong-name"}


def test_a_pool_follows_its_tag(repository, workshop, base_image, home, new_image, monkeypatch):
    envbuild("push", base_image, f"{repository}:v1", home=workshop.home)
    policy = home.policy
    policy.write_text(policy.read_text() + f'\n[[signers]]\nkey = "{workshop.home}/keys/local.pub"\n')
    other = new_image("other")
    monkeypatch.setenv("ENVBUILD_HOME", str(workshop.home))
    with Pool(f"{repository}:v1", policy=policy) as pool:
        push(other, f"{repository}:v1")
        with pytest.raises(AdmissionRefused, match="wrong-name"):
            pool.sandbox()
