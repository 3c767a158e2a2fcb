"""Pinning a model repository, with the real client and a hub on loopback."""

import hashlib

import pytest
from support.servers.mirrors import Hub

from envbuild import EnvbuildError
from envbuild_builder.fetch.fetcher import fetch_all

pytestmark = pytest.mark.slow

FILES = {"config.json": b"{}", "onnx/model.onnx": b"weights", "README.md": b"words"}
SPEC = '[[models]]\nhuggingface = "team/model"\ninclude = ["*.json", "*.onnx"]\npath = "/models/m"\n'


@pytest.fixture
def hub(monkeypatch, no_user_mirrors):
    with Hub().running() as hub:
        hub.authorization = "Bearer hf_secret"
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        yield hub


def test_a_repository_is_pinned_to_a_commit_with_a_hash_for_each_file(project, hub, home):
    commit = hub.commit(FILES)
    project.write(SPEC).resolve("models")
    artifacts = project.section.artifacts
    assert {each.target: (each.version, each.sha256) for each in artifacts} == {
        f"/models/m/{path}": (commit, hashlib.sha256(FILES[path]).hexdigest()) for path in FILES if path != "README.md"
    }
    (card,) = project.section.repositories
    assert (card.license, card.task) == ("mit", "fill-mask")
    assert not any(request.path.endswith(".onnx") for request in hub.server.requests)
    assert {path.read_bytes() for path in fetch_all(artifacts, home).values()} == {b"{}", b"weights"}


def test_the_commit_stays_until_the_model_is_named(project, hub):
    first = hub.commit(FILES)
    project.write(SPEC).resolve("models")
    second = hub.commit(FILES | {"config.json": b"[]"})
    project.resolve("models")
    assert {each.version for each in project.section.artifacts} == {first}
    project.resolve("models", upgrade=["team/model"])
    assert {each.version for each in project.section.artifacts} == {second}


def test_a_missing_token_and_a_pattern_that_matches_nothing_are_explained(project, hub, monkeypatch):
    hub.commit(FILES)
    with pytest.raises(EnvbuildError, match="`include` matches no file of team/model"):
        project.write('[[models]]\nhuggingface = "team/model"\ninclude = ["*.gguf"]').resolve("models")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(EnvbuildError, match="needs HF_TOKEN"):
        project.write(SPEC).resolve("models")
