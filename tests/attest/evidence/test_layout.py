"""Verifying the in-toto layout, both with in-toto's own command and with `verify --deep`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from in_toto.models.metadata import Metablock
from securesystemslib.signer import CryptoSigner
from support.samples.images import flip, make_image
from support.signing import reason_codes, sign_folder, write_policy

from envbuild._images.export import write_export
from envbuild._images.verify import verify
from envbuild_attest.signing import attest
from envbuild_attest.signing.layout import make_layout

IN_TOTO_VERIFY = Path(sys.executable).with_name("in-toto-verify")


def in_toto_passes(folder):
    command = [IN_TOTO_VERIFY, "--layout", "root.layout", "--verification-keys", "layout.pub"]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


@pytest.fixture
def exported(image, key, home, tmp_path):
    sign_folder(image, key)
    write_policy(home.policy, key)
    write_export(image, tmp_path / "exported", home)
    return tmp_path / "exported"


def sign_with_edited_layout(image, key, monkeypatch, prefix, edit):
    """Sign the image after `edit` has changed the in-toto file whose name starts with `prefix`.

    This is what a mistaken signer would produce: every signature is valid, and so is every digest in the provenance.
    """

    def edited(*arguments):
        files = make_layout(*arguments)
        name = next(name for name in files if name.startswith(f"in-toto/{prefix}"))
        document = json.loads(files[name])
        edit(document["signed"])
        block = Metablock.from_dict(document | {"signatures": []})
        block.create_signature(CryptoSigner(key.secret.secret))
        return files | {name: json.dumps(block.to_dict()).encode()}

    monkeypatch.setattr(attest, "make_layout", edited)
    sign_folder(image, key)


def test_stock_in_toto_passes_an_export_and_fails_once_a_link_is_swapped(exported, key, tmp_path, peer):
    folder = exported / "attestations" / key.id / "in-toto"
    assert in_toto_passes(folder)
    assert verify(exported, deep=True).admitted
    assert json.loads((folder / "root.layout").read_text())["signed"]["expires"].startswith("9999")

    make_image(tmp_path / "other", peer, {"etc/motd": "another image"})
    (link,) = sign_folder(tmp_path / "other", key).glob("in-toto/build.*.link")
    shutil.copy(link, folder)
    assert not in_toto_passes(folder)
    assert reason_codes(verify(exported, deep=True)) == {"digest-mismatch"}


@pytest.mark.parametrize("name", ["rootfs.erofs", "sbom.cdx.json"])
def test_stock_in_toto_notices_a_changed_file_of_the_export(name, exported, key):
    flip(exported / name)
    assert not in_toto_passes(exported / "attestations" / key.id / "in-toto")


def test_deep_notices_a_missing_link_and_a_boot_does_not_need_it(exported):
    next(exported.glob("attestations/*/in-toto/scan.*.link")).unlink()
    assert reason_codes(verify(exported, deep=True)) == {"digest-mismatch"}
    assert verify(exported).admitted


@pytest.mark.parametrize(
    ("prefix", "edit", "code"),
    [
        ("build", lambda link: link["materials"]["envbuild.toml"].update(sha256="0" * 64), "malformed"),
        ("scan", lambda link: link["materials"].pop("rootfs.erofs"), "malformed"),
        ("build", lambda link: link["products"]["vmlinux"].update(sha256="0" * 64), "digest-mismatch"),
        ("scan", lambda link: link["products"]["sbom.cdx.json"].update(sha256="0" * 64), "digest-mismatch"),
        ("root", lambda layout: layout.update(expires="2020-01-01T00:00:00Z"), "malformed"),
        ("root", lambda layout: layout.update(steps=[]), "digest-mismatch"),
    ],
)
def test_deep_applies_the_rules_and_not_only_the_digests(prefix, edit, code, image, key, home, monkeypatch):
    write_policy(home.policy, key)
    sign_with_edited_layout(image, key, monkeypatch, prefix, edit)
    assert reason_codes(verify(image, deep=True)) == {code}


def test_deep_runs_nothing_that_a_layout_names(image, key, home, tmp_path, monkeypatch):
    write_policy(home.policy, key)
    marker = tmp_path / "ran"
    sign_with_edited_layout(
        image, key, monkeypatch, "root", lambda layout: layout["inspect"][1].update(run=["touch", str(marker)])
    )
    assert verify(image, deep=True).admitted
    assert not marker.exists()
    assert in_toto_passes(image / "attestations" / key.id / "in-toto")
    assert marker.exists()
