"""What the provenance records about a build and its git commit, and what it must leave out."""

import json
import subprocess

import pytest
from support.commands import envbuild, envbuild_json
from support.signing import predicate, write_policy

import envbuild as api
from envbuild_attest.signing.git_source import find_source, public_url
from envbuild_attest.signing.provenance import BuildRecord, ResolvedDependency, provenance
from envbuild_builder.lock.file import read_lock
from envbuild_core import __version__
from envbuild_core.digests import digest_bytes, digest_file, hex_of
from envbuild_core.image.store import Store


@pytest.fixture
def git(peer, tmp_path):
    def run(folder, *arguments):
        command = [peer("git"), "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        environment = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.strip()

    return run


def commit_all(git, folder, *options):
    git(folder, "init", "--initial-branch=main", *options)
    git(folder, "add", ".")
    git(folder, "commit", "--message=first")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def envs(tmp_path):
    """A folder within a project, which holds a spec and a symbolic link to it."""
    folder = tmp_path / "pro ject/envs"
    folder.mkdir(parents=True)
    (folder / "é.toml").write_text('name = "a"\n')
    (folder / "link").symlink_to("é.toml")
    return folder


def source_of(folder, home):
    return find_source(folder, {path.name: path for path in folder.iterdir()}, home)


def test_a_real_build_s_provenance_names_all_that_went_in(built, git, key, home, tmp_path):
    commit = commit_all(git, built)
    git(built, "remote", "add", "origin", "https://robot:hunter2@git.example.com/team/envs.git")
    write_policy(home.policy, key)
    (report,) = envbuild_json("sign", "--key", key.private, "--trust-cache", "--out", tmp_path / "out", cwd=built)
    assert (report["name"], report["warnings"]) == ("base", [])
    assert digest_file(tmp_path / "out/manifest.json") == report["image"]

    found = predicate(tmp_path / "out/attestations" / key.id)
    definition = found["buildDefinition"]
    assert definition["externalParameters"] == {
        "name": "base",
        "spec": "envbuild.toml",
        "source": {"repository": "https://git.example.com/team/envs.git", "ref": "refs/heads/main", "folder": "."},
        "trustCache": True,
    }
    assert found["runDetails"]["builder"] == {"id": "urn:envbuild:builder:local", "version": {"envbuild": __version__}}
    spec, lock, source, *locked = definition["resolvedDependencies"]
    assert spec["digest"] == {"sha256": hex_of(digest_file(built / "envbuild.toml"))}
    assert lock["digest"] == {"sha256": hex_of(digest_file(tmp_path / "out/envbuild.lock"))}
    assert (source["digest"], source["annotations"]["uncommitted"]) == ({"gitCommit": commit}, [])
    artifacts = read_lock(built / "envbuild.lock").artifacts()
    assert {item["digest"]["sha256"] for item in locked} == {artifact.sha256 for artifact in artifacts}
    text = json.dumps(found).replace("https://git.example.com", "")
    assert [word for word in ("hunter2", "robot", "://", str(tmp_path)) if word in text] == []

    signed = api.sign(built / "envbuild.toml", key=key.private)
    again = predicate(Store(home).folder(signed.digest) / "attestations" / key.id)
    assert again["buildDefinition"]["externalParameters"]["trustCache"] is False


def test_sign_with_no_lock_says_so_and_makes_no_key(tmp_path, home):
    (tmp_path / "envbuild.toml").write_text('name = "unlocked"\n')
    assert "envbuild lock" in envbuild("sign", cwd=tmp_path, status=1).stderr
    assert not home.keys.exists()


def test_local_files_are_listed_and_a_mirror_in_a_purl_is_not():
    digest = digest_bytes(b"")
    inputs = [ResolvedDependency("a", "1", digest, "pkg:pypi/a@1?repository_url=https://u:p@mirror.example.com")]
    record = BuildRecord("n", "n.toml", digest, "n.lock", digest, inputs, {"app/caf\udce9.py": digest}, from_cache=True)
    definition = provenance(record, {})["buildDefinition"]
    _, _, local, locked = definition["resolvedDependencies"]
    assert (local["name"], local["digest"]) == ("app/caf\\xe9.py", {"sha256": hex_of(digest)})
    assert locked["uri"] == "pkg:pypi/a@1"
    assert definition["internalParameters"] == {"fromBinaryCache": True}


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_inputs_that_differ_from_the_commit_are_named(hashing, envs, git, home):
    commit = commit_all(git, envs.parent, f"--object-format={hashing}")
    source = source_of(envs, home)
    assert (source.commit, source.ref, source.folder, source.uncommitted) == (commit, "refs/heads/main", "envs", ())
    (envs / "é.toml").write_text('name = "b"\n')
    (envs / "new.lock").touch()
    assert source_of(envs, home).uncommitted == ("new.lock", "é.toml")


def test_packed_detached_and_linked_checkouts_have_their_commit(envs, git, home, tmp_path, monkeypatch):
    assert source_of(envs, home) is None
    git(envs.parent, "init", "--initial-branch=main")
    assert source_of(envs, home) is None
    commit = commit_all(git, envs.parent)
    git(envs, "worktree", "add", "-b", "side", tmp_path / "side")
    git(envs, "gc")
    git(envs, "checkout", "--detach")
    for folder, ref in ((envs, None), (tmp_path / "side/envs", "refs/heads/side")):
        source = source_of(folder, home)
        assert (source.commit, source.ref, source.uncommitted) == (commit, ref, ())
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    source = source_of(envs, home)
    assert (source.commit, source.uncommitted) == (commit, None)


def test_no_command_in_a_repository_s_configuration_is_run(envs, git, home, tmp_path):
    (envs.parent / ".gitattributes").write_text("* filter=own\n")
    commit = commit_all(git, envs.parent)
    tree = git(envs, "rev-parse", "HEAD:envs")
    marker, command = tmp_path / "ran", tmp_path / "command"
    command.write_text(f"#!/bin/sh\n: > '{marker}'\n")
    command.chmod(0o755)
    for name in ("core.fsmonitor", "core.pager", "filter.own.clean", "remote.origin.uploadpack"):
        git(envs, "config", name, str(command))
    git(envs, "config", "remote.origin.url", str(tmp_path))
    git(envs, "config", "remote.origin.promisor", "true")
    assert source_of(envs, home).uncommitted == ()
    assert not marker.exists()
    git(envs, "status")
    marker.unlink()  # The marker exists, which shows that plain git does run these commands.

    # In a partial clone, git would fetch a missing object by running the configured `uploadpack` command.
    (envs.parent / ".git/objects" / tree[:2] / tree[2:]).unlink()
    source = source_of(envs, home)
    assert (source.commit, source.repository, source.uncommitted) == (commit, None, None)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("https://token@example.com:8443/a/b.git?access_token=x#y", "https://example.com:8443/a/b.git"),
        ("git@example.com:a/b.git", "ssh://example.com/a/b.git"),
        ("https://user:pa/ss@example.com/a", None),
        ("https://user:pa#ss@example.com/a", None),
        ("/home/someone/repository", None),
        ("file:///home/someone/repository", None),
        ("ext::ssh -i key host", None),
        ("https://[broken", None),
    ],
)
def test_a_remote_loses_its_credentials(remote, expected):
    assert public_url(remote) == expected
