"""The public functions for this host's state and files, called as a user's program calls them."""

import hashlib
import json
from datetime import datetime

import pytest
from support.hosts import advisory
from support.samples.images import wheel, write_tree
from support.samples.pickles import dangerous, zipped

import envbuild

DUMP = zipped({"a.json": json.dumps(advisory())})


def test_keygen_writes_a_pair_and_replaces_nothing(tmp_path):
    pair = envbuild.keygen(tmp_path / "team")
    assert (pair.private, pair.public) == (tmp_path / "team.key", tmp_path / "team.pub")
    assert pair.signer_id.startswith("key-")
    assert pair.private.stat().st_mode & 0o777 == 0o600
    pair.private.unlink()
    with pytest.raises(envbuild.InputError, match=r"team\.pub already exists"):
        envbuild.keygen(tmp_path / "team")


def test_an_encrypted_key_needs_a_confirmed_password(tmp_path, monkeypatch):
    with pytest.raises(envbuild.InputError, match="needs a password"):
        envbuild.keygen(tmp_path / "team", encrypt=True)
    with pytest.raises(envbuild.InputError, match="passwords differ"):
        envbuild.keygen(tmp_path / "team", encrypt=True, ask_password=lambda prompt: prompt)
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("ENVBUILD_KEY_PASSWORD", "secret")
    assert "ENCRYPTED" in envbuild.keygen(tmp_path / "team", encrypt=True).private.read_text()


def test_advisories_are_imported_from_files_or_a_mirror(tmp_path, monkeypatch):
    write_tree(tmp_path, {"PyPI/all.zip": DUMP})
    assert envbuild.advisory_status() is None
    imported = envbuild.import_advisories([tmp_path / "PyPI/all.zip"])
    assert (imported.added, imported.unchanged) == (1, 0)
    assert imported.status == envbuild.advisory_status()
    assert [(each.ecosystem, each.records) for each in imported.status.ecosystems] == [("PyPI", 1)]
    assert envbuild.import_advisories(str(tmp_path / "PyPI/all.zip")).unchanged == 1

    monkeypatch.setenv("ENVBUILD_MIRROR_OSV", tmp_path.as_uri())
    assert envbuild.update_advisories(["PyPI"]).unchanged == envbuild.update_advisories("pypi").unchanged == 1
    with pytest.raises(envbuild.NetworkError):
        envbuild.update_advisories()


def test_scan_lists_packages_models_and_stray_files(tmp_path, caplog):
    write_tree(tmp_path, {**wheel("idna", "3.6"), "model.pkl": dangerous(2), "notes.txt": "mine"})
    sbom = envbuild.scan(str(tmp_path))
    assert sbom.document["bomFormat"] == "CycloneDX"
    assert [package.purl for package in sbom.packages] == ["pkg:pypi/idna@3.6"]
    assert sbom.models == (envbuild.SbomModel(("/model.pkl",), "pickle-2", "dangerous", None),)
    assert envbuild.SbomFile("/notes.txt", "unowned") in sbom.files
    assert "/model.pkl is dangerous" in caplog.text
    with pytest.raises(envbuild.InputError, match="does not exist"):
        envbuild.scan(tmp_path / "absent")


def test_scan_advisories_says_what_it_could_not_check(tmp_path):
    folder = write_tree(tmp_path / "project", wheel("idna", "3.6"))
    assert envbuild.scan_advisories(folder).coverage == {"PyPI": None}
    envbuild.import_advisories(write_tree(tmp_path, {"all.zip": DUMP}) / "all.zip")
    (finding,) = envbuild.scan_advisories(folder).findings
    assert (finding.id, finding.severity, finding.fixed) == ("TEST-1", "critical", "3.7")


def test_the_log_is_searched_by_time_image_and_package(sample):
    earlier = list(envbuild.search_log())
    digest = envbuild.verify("sample").image
    *_, latest = envbuild.search_log()
    moment = datetime.fromisoformat(latest["time"])
    for since in (latest["time"], moment, moment.replace(tzinfo=None)):
        assert latest in envbuild.search_log(since=since)
        assert latest not in envbuild.search_log(until=since)
    for image in ("sample", digest, envbuild.export("sample", "out").folder):
        assert latest in envbuild.search_log(image=image, since="1h", package="pkg:pypi/idna@3.6")
    assert list(envbuild.search_log(package="pkg:pypi/absent")) == []
    assert list(envbuild.search_log(file=str(sample / "home/audit.jsonl"))) == [*earlier, latest]
    with pytest.raises(envbuild.InputError, match="not a time"):
        envbuild.search_log(since="yesterday")


def test_a_new_host_has_an_empty_log():
    assert list(envbuild.search_log()) == []


def test_saved_changes_are_found_by_the_start_of_their_id(sample):
    (changes,) = envbuild.iter_changes()
    assert envbuild.find_changes(changes.id[:4]).summary == changes.summary
    changes.discard()
    with pytest.raises(envbuild.InputError):
        envbuild.find_changes(changes.id)


def test_gc_removes_an_image_only_when_it_has_no_name(sample):
    for changes in envbuild.iter_changes():
        changes.discard()
    (image,) = envbuild.list_images()
    assert envbuild.gc() == []
    envbuild.forget_name("sample")
    planned = envbuild.gc(dry_run=True)
    assert [(item.kind, item.name) for item in planned] == [("image", image.digest)]
    assert envbuild.gc() == planned
    assert envbuild.list_images() == []


@pytest.mark.slow
def test_doctor_reports_a_broken_policy(home):
    home.policy.write_text("not toml")
    statuses = {diagnosis.name: diagnosis.status for diagnosis in envbuild.doctor()}
    assert (statuses["policy"], statuses["advisories"]) == ("missing", "warn")


def test_the_trust_root_stays_when_an_update_is_refused():
    root = envbuild.trust_root()
    assert root.digest == "sha256:" + hashlib.sha256(root.path.read_bytes()).hexdigest()
    with pytest.raises(envbuild.InputError, match="first root"):
        envbuild.update_trust_root(url="https://127.0.0.1:1")
    assert envbuild.trust_root() == root
