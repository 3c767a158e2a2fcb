"""`images`, `export`, `sbom`, `log` and `gc`, on small images."""

import json
import shutil

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.images import flip, wheel
from support.signing import make_key, sign_folder

from envbuild import verify
from envbuild_attest.admission import admit
from envbuild_attest.policy import load_policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.image.store import Store

pytestmark = pytest.mark.slow


def stored(host, name, files=None):
    """Put a small signed image in the store under `name`, and return its digest."""
    digest = verify(host.signed(files, name=name)).image
    Store(host.home).tag(name, digest)
    return digest


def logged(*arguments, **options):
    """Return the records that `envbuild log` finds with these arguments."""
    return [json.loads(line) for line in envbuild("log", "--json", *arguments, **options).stdout.splitlines()]


def test_an_image_is_found_by_name_digest_and_short_digest(host):
    digest = stored(host, "small")
    (row,) = envbuild_json("images")
    assert (row["name"], row["digest"], row["signers"]) == ("small", digest, [host.key.id])
    assert digest[:19] in envbuild("images").stdout
    assert [verify(ref).image for ref in ("small", digest, digest[:19])] == [digest] * 3


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("smal", "did you mean `small`?"),
        ("sha256:", "12 hex digits"),
        ("./absent", "does not exist"),
        (".", "manifest.json"),
    ],
)
def test_a_wrong_ref_is_bad_input(host, ref, message):
    stored(host, "small")
    assert message in envbuild("verify", ref, cwd=host.folder, status=2).stderr


def test_export_replaces_an_export_but_nothing_else(host):
    first, second, target = stored(host, "first"), stored(host, "second"), host.folder / "out dir"
    for name, digest in (("first", first), ("second", second)):
        assert envbuild("export", name, target).stdout == digest + "\n"
        assert verify(target, deep=True).admitted
    (target / "notes.txt").write_text("mine")
    assert "not an exported image" in envbuild("export", "first", target, status=2).stderr
    assert verify(target).image == second


def test_export_keeps_the_other_signers_of_the_same_image(host):
    stored(host, "small")
    other = make_key(host.folder)
    shutil.rmtree(host.folder / "small/attestations")
    sign_folder(host.folder / "small", other)
    envbuild("export", "small", host.folder / "small")
    assert {path.name for path in host.folder.glob("small/attestations/*")} == {host.key.id, other.id}


def test_a_damaged_image_is_not_exported(host):
    flip(Store(host.home).folder(stored(host, "small")) / "rootfs.erofs")
    assert "differs from the manifest" in envbuild("export", "small", host.folder / "out/image", status=1).stderr
    assert list((host.folder / "out").iterdir()) == []


def test_sbom_says_when_it_is_not_verified_and_refuses_a_forged_one(host):
    image = host.signed()
    trusted = envbuild("sbom", image)
    assert "warning" not in trusted.stderr
    assert "idna" in envbuild("sbom", image, "--format", "table").stdout
    untrusted = envbuild("sbom", image, home=host.folder / "auditor")
    assert untrusted.stdout == trusted.stdout
    assert "not verified" in untrusted.stderr
    (path,) = image.glob("attestations/*/sbom.sigstore.json")
    bundle = json.loads(path.read_text())
    bundle["dsseEnvelope"]["payload"] = "e30="
    path.write_text(json.dumps(bundle))
    assert "bad-signature" in envbuild("sbom", image, status=3).stderr


def test_the_log_answers_by_image_package_and_time(host):
    old, new = stored(host, "old"), stored(host, "new", wheel("extra", "1.0"))
    assert [record["image"] for record in logged("--image", "old")] == [old]
    assert [record["image"] for record in logged("--package", "pkg:pypi/extra@1.0")] == [new]
    assert [record["image"] for record in logged("--package", "pkg:pypi/idna")] == [old, new]
    assert len(logged("--since", "1h")) == 2
    assert logged("--until", "2020-01-01") == []
    assert [record["image"] for record in logged("--since", logged()[1]["time"])] == [new]
    assert "not a time" in envbuild("log", "--since", "yesterday", status=2).stderr


def test_an_auditor_reads_a_copied_log_with_the_export(host):
    stored(host, "small")
    arguments, home = ("--file", host.home.audit_log, "--package", "pkg:pypi/idna"), host.folder / "auditor"
    assert "not checked" in envbuild("log", *arguments, home=home).stderr
    assert len(logged(*arguments, "--image", host.folder / "small", home=home)) == 1


def test_the_log_escapes_control_characters(home):
    AuditLog(home.audit_log).record("command", arguments=["echo", "\x1b[2J\nfake line"], exit_status=0)
    (line,) = envbuild("log").stdout.splitlines()
    assert "\x1b" not in line


def test_gc_keeps_what_is_named_or_in_use_and_the_evidence_for_the_log(host):
    store = Store(host.home)
    named, held, loose = stored(host, "named"), stored(host, "held"), stored(host, "loose", wheel("extra", "1.0"))
    envbuild("images", "--forget", "held", "--forget", "loose")
    (host.home.temporary / "crashed").mkdir()
    policy, log = load_policy(None, host.home), AuditLog(host.home.audit_log)
    with admit(store.folder(held), policy=policy, home=host.home, log=log), host.home.scratch() as scratch:
        planned = envbuild_json("gc", "--dry-run")["removed"]
        assert len(store.digests()) == 3
        assert envbuild_json("gc")["removed"] == planned
        assert {item["name"] for item in planned} == {loose, "crashed"}
        assert set(store.digests()) == {named, held}
        assert scratch.exists()
    envbuild("gc")
    assert store.digests() == [named]
    assert verify("named").admitted
    assert [record["image"] for record in logged("--package", "pkg:pypi/extra")] == [loose]
    assert (store.record(loose) / "attestations" / host.key.id / "provenance.sigstore.json").exists()
