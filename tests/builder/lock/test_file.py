"""Reading a lock into typed entries, and writing it back."""

import json
from dataclasses import FrozenInstanceError, replace

import pytest
from support.commands import ROOT

from envbuild import EnvbuildError, InputError
from envbuild_builder.fetch.fetcher import fetch_all
from envbuild_builder.lock import read_lock

RELEASED = ROOT / "tests/formats/1/project/envbuild.lock"


@pytest.fixture
def edited(tmp_path):
    """`edited(section, changes)` reads the released lock with `changes` made to a section's first artifact."""

    def read(section, changes):
        document = json.loads(RELEASED.read_text())
        document[section]["artifacts"][0] |= changes
        (tmp_path / "envbuild.lock").write_text(json.dumps(document))
        return read_lock(tmp_path / "envbuild.lock")

    return read


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("debian", "roles", "base"), ("python", "install", 1), ("npm", "targets", [1]), ("models", "size", True)],
)
def test_a_value_of_the_wrong_type_is_named_with_its_section(edited, section, key, value):
    with pytest.raises(InputError, match=f"envbuild.lock: section `{section}` has no valid `{key}`"):
        edited(section, {key: value})


def test_an_entry_is_a_frozen_value_whose_address_is_neither_compared_nor_shown():
    artifact = read_lock(RELEASED).sections["python"].artifacts[0]
    located = replace(artifact, origin="https://me:hunter2@files.test/a.whl")
    assert len({artifact, located, replace(artifact, install=not artifact.install)}) == 2
    assert "hunter2" not in repr(located)
    with pytest.raises(FrozenInstanceError):
        artifact.size = 0
    with pytest.raises(TypeError, match="has no field `roles`"):
        replace(artifact, roles=())
    with pytest.raises(TypeError, match="needs the field"):
        type(artifact)(name="a")


def test_a_key_that_this_version_does_not_know_is_written_back(edited):
    assert edited("npm", {"later": {"a": [1]}}).to_json()["npm"]["artifacts"][0]["later"] == {"a": [1]}


def test_a_registry_that_this_version_does_not_know_is_not_downloaded_from(edited, home):
    artifact = edited("python", {"registry": "later"}).sections["python"].artifacts[0]
    with pytest.raises(EnvbuildError, match="unknown registry `later`"):
        fetch_all([artifact], home)
