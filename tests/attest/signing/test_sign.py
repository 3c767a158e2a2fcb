"""What `sign` and `resign` do besides signing: first use, warnings, several signers and key rotation."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.commands import envbuild, envbuild_json
from support.faults import FAULTS, run_with_fault
from support.samples.images import flip
from support.signing import make_key, reason_codes, sign_folder, write_policy

from envbuild._images.sign import resign
from envbuild._images.verify import verify
from envbuild_attest.admission import AdmissionRefused
from envbuild_attest.evidence.bundles import read_bundle
from envbuild_attest.signing.private_keys import PrivateKey
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, InputError
from envbuild_core.home import Home
from envbuild_core.image.attestations import PROVENANCE_BUNDLE, SBOM_BUNDLE, read_attestations
from envbuild_core.image.store import Store


def folders(home, digest):
    return sorted(attestation.folder for attestation in Store(home).attestations(digest))


def test_the_first_sign_makes_a_key_and_a_policy_and_says_so(sign_small, home, caplog):
    with caplog.at_level(logging.INFO, "envbuild"):
        first = sign_small()
    assert "Made a signing key" in caplog.text
    assert "nobody else trusts" not in caplog.text
    assert (home.keys / "local.key").stat().st_mode & 0o077 == 0
    assert first.warnings == ()
    assert [record["event"] for record in AuditLog(home.audit_log).read()] == ["sign"]
    assert verify("small").admitted

    assert sign_small().signer == first.signer
    assert folders(home, first.digest) == [first.signer.id]


def test_a_policy_that_exists_is_never_edited_and_its_refusal_is_a_warning(sign_small, key, home):
    before = write_policy(home.policy, key, text='[packages]\ndeny = ["pkg:pypi/idna"]\n').read_bytes()
    warnings = "\n".join(sign_small().warnings)
    assert "untrusted-signer" in warnings
    assert "denied-package" in warnings
    assert home.policy.read_bytes() == before


def test_a_named_key_makes_no_key_and_no_policy(sign_small, key, home, monkeypatch):
    assert sign_small(key=key.private).signer.id == key.id
    monkeypatch.setenv("ENVBUILD_KEY", key.private.read_text())
    assert sign_small().signer.id == key.id
    monkeypatch.setenv("ENVBUILD_KEY", "")
    with pytest.raises(InputError, match="ENVBUILD_KEY is empty"):
        sign_small()
    with pytest.raises(InputError, match="cannot go with"):
        sign_small(key=key.private, keyless=True)
    assert not home.policy.exists()
    assert not home.keys.exists()


def test_a_key_made_on_the_spot_in_ci_gets_a_warning(sign_small, monkeypatch, caplog):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    sign_small()
    assert "nobody else trusts" in caplog.text


def test_an_image_that_lacks_a_locked_package_is_not_signed(sign_small, home):
    present = ["pkg:deb/debian/hello@2.10-5", "pkg:pypi/IDNA@3.6.0"]
    with pytest.raises(EnvbuildError, match=r"lacks 2 locked packages: pkg:pypi/idna@3\.7, pkg:npm/left-pad@1\.0\.0"):
        sign_small(expected=[*present, "pkg:pypi/idna@3.7", "pkg:npm/left-pad@1.0.0"])
    assert reason_codes(verify("small")) == {"unsigned"}
    assert sign_small(expected=present).warnings == ()


def test_a_signature_that_does_not_verify_is_not_kept(sign_small, monkeypatch):
    bundle = PrivateKey.bundle
    monkeypatch.setattr(PrivateKey, "bundle", lambda self, payload: bundle(PrivateKey.generate(), payload))
    with pytest.raises(EnvbuildError, match="does not verify"):
        sign_small()
    assert reason_codes(verify("small")) == {"unsigned"}


def test_signing_again_mends_a_damaged_attestation_and_spares_another_s_of_the_same_name(sign_small, key, home, image):
    signed = sign_small()
    mine = Store(home).folder(signed.digest) / "attestations" / signed.signer.id
    for name in (PROVENANCE_BUNDLE, SBOM_BUNDLE):
        flip(mine / name)
    sign_small()
    assert folders(home, signed.digest) == [signed.signer.id]

    shutil.copytree(sign_folder(image, key), mine, dirs_exist_ok=True)
    sign_small()
    write_policy(home.policy, key, text='threshold = 2\n[[signers]]\nkey = "keys/local.pub"\n')
    assert verify("small").admitted


def test_a_threshold_of_two_needs_two_signers_even_if_one_is_listed_twice(sign_small, tmp_path, home):
    first, second = make_key(tmp_path), make_key(tmp_path)
    copy = shutil.copy(first.public, tmp_path / "copy.pub")
    write_policy(home.policy, first, second, text=f'threshold = 2\n[[signers]]\nkey = "{copy}"\n')
    signed = sign_small(key=first.private)
    assert "too-few-signers" in signed.warnings[0]
    parent = Store(home).folder(signed.digest) / "attestations"
    shutil.copytree(parent / first.id, parent / second.id)
    assert reason_codes(verify("small")) == {"too-few-signers"}

    assert sign_small(key=second.private).warnings == ()
    assert {each.signer.id for each in verify("small").signers} == {first.id, second.id}


def test_a_fleet_gets_through_a_leaked_key(image, tmp_path, home):
    leaked, new = make_key(tmp_path), make_key(tmp_path)
    sign_folder(image, leaked)
    write_policy(home.policy, leaked, new)
    report = envbuild_json("resign", image, "--key", new.private, env={"PATH": str(tmp_path / "nothing")})
    assert (report["signer"]["id"], report["warnings"]) == (new.id, [])

    before, after = sorted(read_attestations(image), key=lambda each: each.folder == new.id)
    assert (before.folder, after.folder) == (leaked.id, new.id)
    for name, data in before.files.items():
        kept = after.files[name]
        assert kept == data if name.startswith("in-toto/") else read_bundle(kept).payload == read_bundle(data).payload

    write_policy(home.policy, leaked, new, text=f'[revoked]\nsigners = ["{leaked.id}"]\n')
    for ref in (image, report["image"]):
        assert [each.signer.id for each in verify(ref, deep=True).signers] == [new.id]
    shutil.rmtree(image / "attestations" / new.id)
    assert reason_codes(verify(image)) == {"revoked"}
    assert "revoked" in envbuild("resign", image, "--key", new.private, status=3).stderr


def test_resign_refuses_what_is_not_admitted(image, key, tmp_path):
    sign_folder(image, key)
    policy = tmp_path / "policy.toml"
    policy.write_text(f'[[signers]]\nkey = "{key.public}"\nimages = ["ci-*"]\n')
    with pytest.raises(AdmissionRefused, match="untrusted-signer"):
        resign(image, key=make_key(tmp_path).private, policy=policy)
    flip(image / "initrd")
    with pytest.raises(AdmissionRefused, match="digest-mismatch"):
        resign(image, key=make_key(tmp_path).private, policy=write_policy(policy, key))
    assert len(read_attestations(image)) == 1


def test_many_first_signs_at_once_agree_on_one_key(sign_small, home):
    with ThreadPoolExecutor(6) as pool:
        (signed,) = set(pool.map(lambda _: sign_small(), range(6)))
    assert folders(home, signed.digest) == [signed.signer.id]
    assert verify("small", deep=True).admitted


@pytest.mark.slow
@pytest.mark.parametrize("first_use", [True, False])
def test_a_fault_at_any_point_of_sign_loses_nothing(first_use, sign_small, home, tmp_path, monkeypatch):
    sign_small()  # This finishes the lazy imports, so that the forked children have none left to do.
    point = 0
    while True:
        root = tmp_path / str(point)
        if not first_use:
            shutil.copytree(home.data, root)
        monkeypatch.setenv("ENVBUILD_HOME", str(root))
        # Even points get the first kind of fault, and odd points alternate between the other two.
        fault = FAULTS[0] if point % 2 == 0 else FAULTS[1 + point // 2 % 2]
        if not run_with_fault(sign_small, fault, point):
            break
        key = Home.current().keys / "local.key"
        kept = key.exists() and key.read_bytes()
        assert first_use or verify("small", deep=True).admitted, point
        signed = sign_small()
        assert signed.warnings == (), point
        assert folders(Home.current(), signed.digest) == [signed.signer.id], point
        assert kept in (False, key.read_bytes())
        point += 1
    assert point >= 40
