"""Real packages from conda-forge, and packages that cannot be installed. Each needs builds of its own."""

import json
import os
import subprocess

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.images import write_tree
from support.sbom import components
from support.servers.conda import CondaChannel

SPEC = 'name = "conda-lab"\n[conda]\npackages = {}\n[sandbox]\nmemory = "2GiB"\n'
SCRIPT = """
python -c 'import ssl, sqlite3, sys; print(sys.version_info[:2], sys.prefix)'
pytest --version
node --version
go env GOROOT CGO_ENABLED
initdb --no-sync /tmp/db >/dev/null
pg_ctl -D /tmp/db -o '-k /tmp' -l /tmp/log -t 300 start >/dev/null
psql -h /tmp -At -c 'select 6 * 7' postgres
"""


def test_four_toolchains_are_reproducible_admitted_and_listed_as_syft_lists_them(in_workshop, peer, tmp_path):
    packages = json.dumps(["python=3.9", "nodejs=22", "go", "postgresql", "pytest"])
    project = write_tree(tmp_path / "project", {"envbuild.toml": SPEC.format(packages)})
    for command in (["lock"], ["build", "--check"], ["sign", "--out", tmp_path / "out"], ["verify", "--deep"]):
        envbuild(*command, cwd=project)
    printed = envbuild("run", "--", "sh", "-ec", SCRIPT, cwd=project).stdout
    for expected in ("(3, 9) /opt/conda\n", "\npytest ", "\nv22.", "\n/opt/conda/go\n0\n", "\n42\n"):
        assert expected in printed

    listed = components(envbuild_json("sbom", cwd=project))
    assert [each["name"] for each in listed if each["name"].startswith("/opt/conda")] == []
    root = tmp_path / "root"
    subprocess.run([peer("fsck.erofs"), f"--extract={root}", tmp_path / "out/rootfs.erofs"], check=True)
    command = [peer("syft"), "-q", f"dir:{root}/opt/conda", "--override-default-catalogers", "conda-meta-cataloger"]
    env = os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"}
    found = json.loads(subprocess.check_output([*command, "-o", "syft-json"], env=env))["artifacts"]
    ours = {(each["name"], each["version"]) for each in listed if each.get("purl", "").startswith("pkg:conda/")}
    assert len(ours) > 20
    assert {(each["name"], each["version"]) for each in found} == ours


@pytest.mark.parametrize(
    ("files", "info", "message"),
    [
        ({"bin/.bad-post-link.sh": "exit 7"}, {}, "its link script ended with status 7"),
        ({"bin/.bad-pre-link.sh": ""}, {}, "it has a pre-link script"),
        ({}, {"paths.json": {"paths": [{"_path": "../../etc/motd"}]}}, "is outside the environment"),
    ],
)
def test_a_package_that_cannot_be_installed_is_named(in_workshop, tmp_path, files, info, message):
    project = write_tree(tmp_path / "project", {"envbuild.toml": SPEC.format('["bad"]')})
    with CondaChannel().running() as channel:
        channel.add("bad", "1.0", files, info=info)
        options = {"cwd": project, "env": {"ENVBUILD_MIRROR_CONDA": channel.url}}
        envbuild("lock", **options)
        error = " ".join(envbuild("build", status=1, **options).stderr.split())
    assert "the conda package bad cannot be installed" in error
    assert message in error
