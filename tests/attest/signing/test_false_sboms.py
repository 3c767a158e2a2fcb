"""When an export holds a signer's false SBOM and also its correction, only the true one is printed or signed."""

import json

import pytest
from support.commands import envbuild
from support.signing import make_key, sign_folder

from envbuild import EnvbuildError, resign, verify
from envbuild._images import sign
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.store import Store

pytestmark = pytest.mark.slow


def omit_idna(sbom):
    sbom["components"] = [each for each in sbom["components"] if each["name"] != "idna"]


def names(text):
    return {each["name"] for each in json.loads(text)["components"]}


@pytest.fixture
def corrected(host):
    """An image that one key has signed twice: with a false SBOM, whose folder sorts first, and with a true one."""
    image = host.unsigned()
    false = sign_folder(image, host.key, edit_sbom=omit_idna)
    false.rename(false.with_name("a-false-one"))
    sign_folder(image, host.key)
    return image


def test_sbom_export_and_the_verdict_use_the_correction(host, corrected, tmp_path):
    assert "idna" in names(envbuild("sbom", corrected).stdout)
    assert "idna" in names(envbuild("sbom", corrected, home=tmp_path / "trusts nobody").stdout)
    envbuild("export", corrected, tmp_path / "again")
    assert "idna" in names((tmp_path / "again/sbom.cdx.json").read_text())
    verdict = verify(corrected)
    assert [each.attestation.folder for each in verdict.signers] == [host.key.id]
    assert host.codes(verdict.image) == set()


def test_a_false_sbom_alone_is_never_printed(host, tmp_path):
    image = host.signed(edit_sbom=omit_idna)
    for home in (None, tmp_path / "trusts nobody"):
        result = envbuild("sbom", image, home=home, status=3)
        assert (result.stdout, "sbom-mismatch" in result.stderr) == ("", True)


def test_resign_signs_the_correction(host, corrected):
    new = make_key(host.folder)
    digest = resign(corrected, key=new.private).digest
    host.policy(keys=[new])
    assert host.codes(corrected) == host.codes(digest) == set()


def test_a_signature_that_fails_its_own_check_is_stored_nowhere(host, corrected, monkeypatch):
    false, new, endorse = read_attestations(corrected)[0], make_key(host.folder), sign.endorse
    monkeypatch.setattr(sign, "endorse", lambda _, signatory: endorse(false, signatory))
    with pytest.raises(EnvbuildError, match="does not pass its own new signature"):
        resign(corrected, key=new.private)
    assert not [*corrected.rglob(new.id), *Store(host.home).root.rglob(new.id)]
