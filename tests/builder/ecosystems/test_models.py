"""Pinning a model repository, with the real client and a hub on loopback."""

import hashlib
import json

import pytest
from support.servers.mirrors import Hub
from support.servers.registry import Reply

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


def gate(hub, commit, status):
    """Make the hub list a commit's files with their hashes masked, and answer `status`, if any, for each file."""
    tree = f"/api/models/team/model/tree/{commit}"
    listing = json.loads(hub.page(tree).body)
    for entry in listing:
        if "lfs" in entry:
            entry["lfs"]["oid"] = "*" * 64
        if status:
            hub.files[f"/team/model/resolve/{commit}/{entry['path']}"] = Reply(status)
    hub.files[tree] = json.dumps(listing).encode()


@pytest.mark.parametrize("include", ["*.onnx", "*.json"])
def test_a_gated_model_says_how_to_get_access(project, hub, monkeypatch, include):
    hub.authorization = None
    gate(hub, hub.commit(FILES), 403)
    project.write(f'[[models]]\nhuggingface = "team/model"\ninclude = ["{include}"]')
    with pytest.raises(EnvbuildError, match=r"(?s)team/model is gated.*your token does not open it.*accept its terms"):
        project.resolve("models")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(EnvbuildError, match=r"(?s)team/model is gated.*no token is set.*set HF_TOKEN"):
        project.resolve("models")


def test_a_masked_hash_is_computed_from_the_file_and_a_build_without_access_says_why(project, hub, home):
    commit = hub.commit(FILES)
    gate(hub, commit, None)
    project.write(SPEC).resolve("models")
    weights = project.section.artifacts[-1]
    assert weights.sha256 == hashlib.sha256(b"weights").hexdigest()
    fetch_all([weights], home)[weights.sha256].unlink()
    gate(hub, commit, 403)
    with pytest.raises(EnvbuildError, match="team/model is gated"):
        fetch_all([weights], home)


def test_the_hubs_request_for_a_wait_is_heard_when_a_model_is_looked_up(project, hub):
    hub.files["/api/models/team/model"] = Reply(429, headers={"Retry-After": "3600"})
    with pytest.raises(EnvbuildError, match="asks for a wait of 3,600 s"):
        project.write(SPEC).resolve("models")
