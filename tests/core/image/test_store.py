"""The home, the store and the audit log."""

from concurrent.futures import ProcessPoolExecutor

import pytest
from support.samples.images import make_image

from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import MalformedError, UnsupportedFormatError
from envbuild_core.files import replacing
from envbuild_core.home import Home
from envbuild_core.image.attestations import SBOM_BUNDLE, Attestation
from envbuild_core.image.store import Store


def test_without_envbuild_home_state_is_in_private_xdg_folders(tmp_path, monkeypatch):
    monkeypatch.delenv("ENVBUILD_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    home = Home.current()
    assert home == Home(tmp_path / "config/envbuild", tmp_path / ".local/share/envbuild", tmp_path / ".cache/envbuild")
    assert {folder.stat().st_mode & 0o777 for folder in (home.config, home.data, home.cache)} == {0o700}


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "file") as file:
        file.write(b"new" * (1 // 0))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_an_attestation_never_displaces_another_unless_it_supersedes_it(home, peer):
    store = Store(home)
    with home.scratch() as scratch:
        make_image(scratch / "image", peer)
        with store.add(scratch / "image") as digest:
            pass

    def attach(content, **options):
        store.attach(digest, Attestation("signer", {SBOM_BUNDLE: content}), **options)
        return [each.files[SBOM_BUNDLE] for each in store.attestations(digest)]

    assert attach(b"first") == attach(b"first") == [b"first"]
    assert attach(b"second") == [b"second", b"first"]
    assert attach(b"third", supersedes=["signer"]) == [b"third", b"first"]


@pytest.mark.parametrize(("folder", "name"), [("..", SBOM_BUNDLE), ("signer", "../x"), ("signer", "in-toto/../../x")])
def test_an_attestation_cannot_name_a_path_outside_its_folder(folder, name):
    with pytest.raises(MalformedError):
        Attestation(folder, {name: b""})


def test_a_newer_store_and_a_newer_log_are_refused_by_name(home):
    (Store(home).root / "format").write_text("2\n")
    with pytest.raises(UnsupportedFormatError, match=r"the store in .* has format version 2"):
        Store(home)
    home.audit_log.write_text('{"format": 2}\n')
    with pytest.raises(UnsupportedFormatError, match=r"line 1 of .* has format version 2"):
        list(AuditLog(home.audit_log).read())


def test_a_record_cut_short_does_not_take_the_next_one_with_it(home):
    home.audit_log.write_text('{"format": 1, "event": "cut sh')
    AuditLog(home.audit_log).record("whole")
    assert [record["event"] for record in AuditLog(home.audit_log).read()] == ["whole"]


def test_processes_do_not_mix_their_records(home):
    log = AuditLog(home.audit_log)
    with ProcessPoolExecutor(4) as processes:
        list(processes.map(log.record, [f"{n}" * 20_000 for n in range(100)]))
    assert {record["event"] for record in log.read()} == {f"{n}" * 20_000 for n in range(100)}
