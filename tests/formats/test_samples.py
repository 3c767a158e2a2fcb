"""What users stored with a release still opens, whole. The samples are never made again: a new format adds a folder."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.commands import envbuild, envbuild_json
from support.workspaces import git, snapshot, write

from envbuild_builder.lock import read_lock

SAMPLES = Path(__file__).with_name("1")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES, tmp_path / "stored")
    monkeypatch.setenv("ENVBUILD_HOME", str(folder / "home"))
    monkeypatch.chdir(folder / "project")
    return folder


def test_a_lock_still_fits_its_spec_and_is_written_the_same(stored):
    envbuild("lock", "--check")
    lock = stored / "project/envbuild.lock"
    assert read_lock(lock).to_bytes() == lock.read_bytes()
    assert set(read_lock(lock).sections) == {"debian", "python", "npm", "models"}


def test_a_stored_image_is_admitted_under_its_policy_and_advisories(stored):
    verdict = envbuild_json("verify", "sample", "--deep")
    statuses = {check["name"]: check["status"] for check in verdict["checks"]}
    assert statuses == dict.fromkeys(statuses, "pass") | {"models": "warn", "advisories": "warn"}
    assert any("tolerates 1 known vulnerability (1 high)" in warning for warning in verdict["warnings"])


def test_the_audit_log_is_read_whole(stored):
    assert envbuild("log", "--json").stdout == (SAMPLES / "home/audit.jsonl").read_text()
    assert "admitted" in envbuild("log", "--package", "pkg:pypi/idna@3.6").stdout


def test_saved_changes_are_listed_bundled_and_applied(stored, tmp_path, monkeypatch):
    files = {"edit.txt": "one\n", "old/gone.txt": "gone\n", "tool": "#!/bin/sh\n", ".gitignore": "*.log\n"}
    project = write(tmp_path / "project", files)
    for role in ("AUTHOR", "COMMITTER"):  # The sample's commit has this very commit for its parent.
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-01T00:00:00Z")
    for command in ("init", "add --all", "commit --message=First"):
        git(project, *command.split())
    (record,) = (stored / "changes").rename(stored / "home/changes").glob("*/changes.json")
    _replace(record, "/srv/project", str(project))

    (listed,) = envbuild_json("changes")
    assert listed["summary"] == "3 added, 2 modified, 1 deleted (1 held back), 1 refused, 1 commit"
    assert (listed["ignored"], listed["labels"], listed["pending"]) == (["run.log"], {"task": "sample"}, True)
    envbuild("changes", listed["id"], "--bundle", tmp_path / "bundle")
    git(project, "fetch", tmp_path / "bundle", "HEAD")
    assert git(project, "log", "--format=%s", "FETCH_HEAD") == "Second\nFirst\n"
    assert envbuild_json("apply", listed["id"], status=3)["held"] == [".envrc"]
    assert snapshot(project, skip=[".git"]) == {
        ".gitignore": (0o644, b"*.log\n"),
        "edit.txt": (0o644, b"two\n"),
        "tool": (0o755, b"#!/bin/sh\n"),
        "data.bin": (0o644, b"\0\1\xff"),
        "link": ("link", "edit.txt"),
    }


def _replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def _newer_database(stored):
    with closing(sqlite3.connect(stored / "home/advisories/osv.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")


NEWER = {
    "envbuild.lock": (lambda at: _replace(at / "project/envbuild.lock", '"format": 1', '"format": 2'), "build"),
    "the policy": (lambda at: _replace(at / "home/policy.toml", "format = 1", "format = 2"), "verify sample"),
    "the store": (lambda at: _replace(at / "home/store/format", "1", "2"), "images"),
    "audit.jsonl": (lambda at: _replace(at / "home/audit.jsonl", '"format": 1', '"format": 2'), "log"),
    "the advisory database": (_newer_database, "advisories status"),
}


@pytest.mark.parametrize("name", NEWER)
def test_a_newer_format_is_refused_by_name(stored, name):
    change, command = NEWER[name]
    change(stored)
    said = envbuild(*command.split(), status=2).stderr
    assert name in said
    assert "has format version 2" in said


def test_no_key_of_a_verdict_or_an_audit_record_has_gone(stored):
    (recorded,) = [each for each in map(json.loads, (SAMPLES / "home/audit.jsonl").open()) if "checks" in each]
    verdict = envbuild_json("verify", "sample")
    assert verdict.keys() >= {"admitted", "image", "name", "signers", "checks", "reasons", "warnings"}
    assert json.loads(envbuild("log", "--json").stdout.splitlines()[-1]).keys() >= recorded.keys()
