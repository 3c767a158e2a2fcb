"""The policy's bytes and files, the home, and the cache: what admission rests on besides the image."""

import shutil

import pytest
from support.commands import envbuild
from support.signing import make_key

from envbuild import AdmissionRefused, InputError, resign, verify
from envbuild_attest.admission import Candidate, admit
from envbuild_attest.admission.gather import bundles
from envbuild_attest.evidence.verify import BadSignatureError
from envbuild_attest.policy import load_policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.digests import digest_file
from envbuild_core.image.store import Store


def last_record(host):
    return list(AuditLog(host.home.audit_log).read())[-1]


def test_a_lone_carriage_return_cannot_hide_a_signer_in_a_comment(host):
    hidden = f'# trusts nobody\r[[signers]]\rkey = "{host.key.public}"\r'
    host.home.policy.write_bytes(f"threshold = 1\n{hidden}\n".encode())
    with pytest.raises(InputError, match="line 2 has a carriage return"):
        load_policy(None, host.home)
    host.home.policy.write_bytes(hidden.encode())
    assert len(load_policy(None, host.home).signer_entries) == 1


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_the_log_has_the_digests_of_the_policys_bytes_and_of_every_file_that_it_names(host, ending, encoding):
    host.home.policy.write_bytes(host.home.policy.read_text().replace("\n", ending).encode(encoding))
    assert host.codes(host.signed()) == set()
    assert last_record(host)["policy"] == digest_file(host.home.policy)
    assert last_record(host)["policy_files"] == {str(host.key.public): digest_file(host.key.public)}


def test_a_revoked_image_is_neither_copied_nor_scanned_nor_stored(host):
    image = host.signed()
    host.policy(f'[revoked]\nimages = ["{digest_file(image / "manifest.json")}"]')
    (image / "rootfs.erofs").unlink()
    assert (host.codes(image), last_record(host)["name"]) == ({"revoked"}, "small")
    assert (last_record(host)["checks"]["integrity"], Store(host.home).digests()) == ("not-checked", [])


@pytest.mark.parametrize("folder", ["", "cache"])
def test_a_home_that_anyone_can_write_is_refused(home, folder):
    (home.data / folder).chmod(0o777)
    assert f"chmod o-w {home.data / folder}" in envbuild("images", status=1).stderr


def test_a_passing_fault_is_not_cached(host, monkeypatch):
    def fail(*_, **__):
        raise BadSignatureError("the certificate is not yet valid")

    image = host.signed()
    with monkeypatch.context() as patch:
        patch.setattr(bundles, "verify_bundle", fail)
        assert host.codes(image) == {"bad-signature"}
    assert host.codes(image) == set()


def test_a_cached_signature_does_not_outlive_the_library_that_checked_it(host, monkeypatch):
    image = host.signed()
    assert "sigstore" in bundles._libraries()[0]
    assert verify(image).admitted
    monkeypatch.setattr(bundles, "verify_bundle", lambda *_, **__: 1 / 0)
    assert verify(image).admitted
    monkeypatch.setattr(bundles, "_libraries", lambda: ("a newer sigstore",))
    assert not verify(image).admitted


@pytest.mark.parametrize("place", ["export", "store"])
def test_admitting_a_waiting_machine_again_counts_todays_signatures(host, place):
    image, new, log = host.signed(), make_key(host.folder), AuditLog(host.home.audit_log)
    folder = image if place == "export" else Store(host.home).folder(verify(image).image)
    with admit(folder, policy=load_policy(None, host.home), home=host.home, log=log) as admitted:
        resign(folder, key=new.private)
        host.policy(f'[revoked]\nsigners = ["{host.key.id}"]', keys=[host.key, new])
        again = {"policy": load_policy(None, host.home), "log": log}
        admitted.renew(Candidate(folder), **again)
        assert [each.signer.id for each in admitted.verdict.signers] == [new.id]
        shutil.rmtree(folder / "attestations" / new.id)
        with pytest.raises(AdmissionRefused, match="revoked"):
            admitted.renew(Candidate(folder), **again)
