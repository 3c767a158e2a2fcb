"""From a spec in an empty folder to a command in a microVM, and each refusal on the way."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support.commands import ROOT, envbuild, envbuild_json
from support.samples.images import flip
from support.signing import make_key, sign_folder

from envbuild_core.audit.log import AuditLog
from envbuild_core.image.folder import IMAGE_FILES

ANALYST = 'name = "analyst"\n[debian]\npackages = ["git"]\n[python]\npackages = ["pandas"]\n'
PRINT_PANDAS = ("python", "-c", "import pandas; print(pandas.__version__)")


def locked_pandas(lock):
    (pandas,) = [each for each in json.loads(lock.read_text())["python"]["artifacts"] if each["name"] == "pandas"]
    return pandas["version"]


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.lab)])
def test_an_installed_envbuild_takes_a_spec_to_pandas_in_the_guest(workshop, tmp_path, origin):
    """envbuild itself comes from a wheel or a git URL. Its dependencies are those of the environment under test."""
    source, venv, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "tests", "node_modules")
    shutil.copytree(ROOT, source, ignore=ignored)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = sysconfig.get_path("purelib", vars={"base": venv})
    with open(f"{site}/dependencies.pth", "w") as file:  # a plain path entry does not bring the editable install along
        file.write(sysconfig.get_path("purelib"))

    def call(*command, cwd=source):
        environment = {**os.environ, "ENVBUILD_HOME": str(workshop.home), "PYTHONPATH": ""}
        result = subprocess.run(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    if origin == "wheel":
        call(sys.executable, "-m", "hatchling", "build", "--target", "wheel")
        (requirement,) = source.glob("dist/*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "--message", "envbuild"]):
            call(
                "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", *step
            )
        requirement = f"git+file://{source}"
    install = ("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(venv / "bin/python", *install, requirement, cwd=tmp_path)
    shutil.rmtree(source)

    project.mkdir()
    (project / "envbuild.toml").write_text(ANALYST)
    where = "import envbuild, envbuild_builder, envbuild_runtime as r; print(envbuild.__file__, r.__file__)"
    assert all(path.startswith(site) for path in call(venv / "bin/python", "-c", where, cwd=project).split())
    command = venv / "bin/envbuild"
    call(command, "lock", cwd=project)
    call(command, "sign", cwd=project)
    printed = call(command, "run", "analyst", "--", *PRINT_PANDAS, cwd=project)
    assert printed == locked_pandas(project / "envbuild.lock") + "\n"
    assert call(command, "run", "--", "git", "--version", cwd=project).startswith("git version")


@pytest.mark.lab
def test_the_data_science_example_sorts_and_fits_correctly(workshop):
    script = (
        "import numpy, pandas; from sklearn.linear_model import LinearRegression\n"
        "values = numpy.random.default_rng(0).random(20_000)\n"
        "assert values.argsort().tolist() == sorted(range(20_000), key=values.tolist().__getitem__)\n"
        "frame = pandas.DataFrame({'x': values})\n"
        "print(round(LinearRegression().fit(frame, 3 * values + 1).coef_[0], 6))"
    )
    name = workshop.example("data-science")
    assert envbuild("run", name, "--", "python", "-c", script, home=workshop.home).stdout == "3.0\n"


@pytest.fixture(scope="module")
def exported(workshop, base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "base"
    envbuild("export", base_image, folder, home=workshop.home)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def watched_run(tmp_path, home, workshop):
    """`envbuild run` on a host that trusts the workshop's key. It gives the verdict's codes, and whether QEMU ran."""
    spies, marker = tmp_path / "bin", tmp_path / "started"
    spies.mkdir()
    for program in ("qemu-system-x86_64", "bwrap"):
        (spies / program).write_text(f"#!/bin/sh\ntouch '{marker}'\nexit 1\n")
        (spies / program).chmod(0o755)
    (key,) = (workshop.home / "keys").glob("*.pub")
    home.policy.write_text(f'[[signers]]\nkey = "{key}"\n')

    def run(ref):
        report = tmp_path / "report.json"
        result = envbuild(
            "run", ref, "--report", report, "--", "true", env={"PATH": f"{spies}:{os.environ['PATH']}"}, status=125
        )
        *_, logged = AuditLog(home.audit_log).read()
        codes = {reason["code"] for reason in logged["reasons"]}
        assert logged["sandbox"] == json.loads(report.read_text())["sandbox"]
        assert result.stdout == ""
        assert all(f"{code}: " in result.stderr for code in codes)
        return codes, marker.exists()

    return run


def test_the_watch_sees_qemu_start_for_an_untouched_image(exported, watched_run):
    assert watched_run(exported) == (set(), True)


@pytest.mark.parametrize("name", IMAGE_FILES)
def test_qemu_never_starts_for_a_flipped_byte(exported, watched_run, name):
    flip(exported / name)
    try:
        assert watched_run(exported) == ({"digest-mismatch"}, False)
    finally:
        flip(exported / name)


@pytest.mark.parametrize("name", ["provenance", "sbom"])
def test_qemu_never_starts_for_a_changed_payload(exported, watched_run, name):
    (path,) = exported.glob(f"attestations/*/{name}.sigstore.json")
    before = path.read_text()
    at = before.index(json.loads(before)["dsseEnvelope"]["payload"]) + 100
    path.write_text(before[:at] + ("B" if before[at] == "A" else "A") + before[at + 1 :])
    try:
        assert watched_run(exported) == ({"bad-signature"}, False)
    finally:
        path.write_text(before)


def test_qemu_never_starts_without_a_true_and_trusted_attestation(host, watched_run, exported, tmp_path):
    image = host.unsigned()
    assert watched_run(image) == ({"unsigned"}, False)
    shutil.copytree(exported / "attestations", image / "attestations")
    assert watched_run(image) == ({"digest-mismatch"}, False)
    shutil.rmtree(image / "attestations")
    sign_folder(image, make_key(tmp_path))
    assert watched_run(image) == ({"untrusted-signer"}, False)
    shutil.rmtree(image / "attestations")
    host.policy()
    sign_folder(image, host.key, edit_sbom=lambda sbom: sbom["components"].pop())
    assert watched_run(image) == ({"sbom-mismatch"}, False)


def test_an_export_carries_the_signed_sbom(exported, workshop, base_image):
    sbom = json.loads(envbuild("sbom", base_image, home=workshop.home).stdout)
    assert sbom == json.loads((exported / "sbom.cdx.json").read_text())
    assert {"git", "curl", "python3"} <= {component["name"] for component in sbom["components"]}


def test_a_spec_that_changed_since_its_image_gets_a_warning(workshop, base_image, tmp_path):
    project = shutil.copytree(workshop.spec(base_image).parent, tmp_path / "project")
    (project / "envbuild.lock").write_text((project / "envbuild.lock").read_text(), newline="\r\n")
    assert "not built from" not in envbuild("verify", home=workshop.home, cwd=project).stderr
    envbuild("build", home=workshop.home, cwd=project)  # A stale spec never gets an image that only others have built.
    (project / "envbuild.toml").write_text('name = "base"\n[debian]\npackages = ["jq"]\n')
    assert "not built from" in envbuild("verify", home=workshop.home, cwd=project).stderr


def test_doctor_names_what_is_missing_and_the_fix(workshop, tmp_path):
    assert envbuild_json("doctor", home=workshop.home)["ok"]
    report = envbuild_json("doctor", env={"PATH": str(tmp_path)}, status=1)
    fixes = " ".join(check["fix"] for check in report["checks"] if check["status"] == "missing")
    assert all(package in fixes for package in ("nix-bin", "qemu-system-x86", "bubblewrap"))
