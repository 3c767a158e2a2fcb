"""The public functions for specs and images, called as a user's program calls them."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.samples.images import flip, wheel
from support.samples.pickles import harmless

import envbuild
from envbuild import display


def test_init_writes_a_spec_once_and_warns_of_a_lock_that_it_cannot_read(tmp_path, caplog):
    (tmp_path / "requirements.txt").write_text("idna\n")
    (tmp_path / "Pipfile").touch()
    spec = envbuild.init(str(tmp_path), name="fresh")
    assert (spec.name, spec.path, spec.sources) == ("fresh", tmp_path / "envbuild.toml", ("requirements.txt",))
    (warning,) = spec.left_out
    assert "Pipfile is not read" in warning
    assert warning in caplog.text
    assert envbuild.find_specs(str(tmp_path)) == [spec.path]
    with pytest.raises(envbuild.InputError, match="exists already"):
        envbuild.init(tmp_path)


def test_lock_all_takes_the_specs_of_a_folder(sample):
    Path("envs").mkdir()
    for name in ("a", "b"):
        shutil.copy("project/envbuild.toml", f"envs/{name}.toml")
        shutil.copy("project/envbuild.lock", f"envs/{name}.lock")
    shutil.copy("project/requirements.txt", "envs")
    results = envbuild.lock_all(envbuild.find_specs(), check=True)
    assert [(str(result.path), result.changed) for result in results] == [
        ("envs/a.lock", False),
        ("envs/b.lock", False),
    ]
    assert envbuild.lock_all("envs/a.toml", check=True) == results[:1]
    Path("envs/b.lock").unlink()
    with pytest.raises(envbuild.StaleLockError):
        envbuild.lock_all(["envs/a.toml", "envs/b.toml"], check=True)


def test_sign_all_checks_every_spec_before_it_starts(sample):
    Path("unlocked.toml").write_text('name = "unlocked"')
    with pytest.raises(envbuild.StaleLockError, match="unlocked"):
        envbuild.sign_all(["project/envbuild.toml", "unlocked.toml"])
    assert not (sample / "home/keys/local.key").exists()


def test_sign_all_asks_for_the_password_once_and_reports_each_image(workshop, base_image, home, tmp_path):
    for name in ("cache", "locks"):
        shutil.rmtree(home.data / name, ignore_errors=True)
        (home.data / name).symlink_to(workshop.home / name)
    shutil.copytree(workshop.home / "store", home.data / "store")
    pair = envbuild.keygen(tmp_path / "team", encrypt=True, ask_password=lambda _: "secret")
    prompts, reported = [], []

    def ask_password(prompt):
        prompts.append(prompt)
        return "secret"

    specs = [workshop.spec(base_image)] * 2
    images = envbuild.sign_all(
        specs, key=pair.private, out=tmp_path / "out", ask_password=ask_password, on_signed=reported.append
    )
    assert (reported, len(prompts)) == (images, 1)
    assert [(image.signer.id, image.exported) for image in images] == [(pair.signer_id, tmp_path / "out/base")] * 2


def test_resign_asks_for_the_password_of_an_encrypted_key(sample):
    pair = envbuild.keygen("new", encrypt=True, ask_password=lambda _: "secret")
    with pytest.raises(envbuild.InputError, match="is encrypted"):
        envbuild.resign("sample", key=pair.private)
    assert envbuild.resign("sample", key=pair.private, ask_password=lambda _: "secret").signer.id == pair.signer_id


def test_images_are_listed_with_and_without_a_name(sample):
    (image,) = envbuild.list_images()
    assert (image.name, image.origin, len(image.signers)) == ("sample", "local", 1)
    assert image.size > 0
    assert image.added <= datetime.now(UTC)
    assert envbuild.verify(display.short_digest(image.digest)).image == image.digest
    envbuild.forget_name("sample")
    assert [(each.name, each.digest, each.origin) for each in envbuild.list_images()] == [(None, image.digest, None)]
    for name in ("sample", "oci://registry.example.com/sample:v1"):
        with pytest.raises(envbuild.InputError):
            envbuild.forget_name(name)


def test_an_export_is_a_reference_and_its_verdict_makes_a_report(sample):
    exported = envbuild.export("sample", "out")
    assert exported.folder == sample / "out"
    verdict = envbuild.verify(exported.folder)
    assert (verdict.admitted, verdict.image) == (True, exported.digest)
    envbuild.write_report(verdict, "report.html")
    assert "sample is <strong>admitted" in Path("report.html").read_text()


def test_the_sbom_has_the_signed_document_and_typed_views(sample):
    folder = envbuild.export("sample", "out").folder
    sbom = envbuild.sbom("sample")
    assert sbom.document == json.loads((folder / "sbom.cdx.json").read_text())
    (idna,) = [package for package in sbom.packages if package.name == "idna"]
    assert (idna.purl, idna.ecosystem, idna.vendored_in, idna.modified) == ("pkg:pypi/idna@3.6", "pypi", None, False)
    assert [model.risk for model in sbom.models] == ["pickle"]
    flip(folder / "rootfs.erofs")
    with pytest.raises(envbuild.NoSbomError, match="digest-mismatch"):
        envbuild.sbom(folder)


def test_an_image_does_not_differ_from_its_export(sample):
    found = envbuild.diff("sample", envbuild.export("sample", "out").folder)
    assert not found
    assert found.old == found.new


def test_diff_tells_a_package_s_files_from_the_rest(host):
    old = host.unsigned(name="old")
    new = host.unsigned({**wheel("extra", "1.0"), "opt/model.pkl": harmless()}, name="new")
    found = envbuild.diff(old, str(new))
    assert found.settings == (envbuild.SettingChange("name", "old", "new"),)
    assert [(change.name, change.kind) for change in found.packages] == [("extra", "added")]
    assert [change.name for change in found.models] == ["/opt/model.pkl"]
    assert [change.name for change in found.unexplained_files] == ["/opt/model.pkl"]
    assert len(found.files) > 1
    assert found.to_json()["settings"] == {"name": {"before": "old", "after": "new"}}


def test_the_display_helpers():
    assert display.printable("a\x1b[2J\n") == r"a\x1b[2J\n"
    assert (display.count(1, "file"), display.count(1200, "file")) == ("1 file", "1,200 files")
    assert display.format_size(1536) == "1.5 KiB"
    assert display.short_digest("sha256:" + "ab" * 32) == "sha256:abababababab"
