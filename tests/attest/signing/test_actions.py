"""The workflows and the composite action in `.github/`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import ENVBUILD, ROOT, envbuild
from support.docs import blocks
from support.servers.registry import PASSWORD, USER, running_registry, sign_in
from support.signing import write_policy
from support.workspaces import git, write


@pytest.mark.slow
def test_the_workflows_and_the_manuals_example_pass_actionlint(peer, tmp_path):
    peer("shellcheck")
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    publishing, fixing = (
        text.replace("OWNER/envbuild/", "./").replace("@COMMIT", "") for text in blocks("ci.md", "yaml")
    )
    write(tmp_path, {".github/workflows/publishing.yml": publishing, ".github/workflows/fixing.yml": fixing})
    git(tmp_path, "init")
    subprocess.run([peer("actionlint")], cwd=tmp_path, check=True)
    scripts = [ROOT / "dev", ROOT / ".ci/run", *ROOT.glob(".github/**/*.sh"), *ROOT.glob("[ber]*/**/*.sh")]
    subprocess.run([peer("shellcheck"), *scripts], check=True)


def test_the_publish_action_signs_and_pushes(built, key, peer, tmp_path):
    peer("jq")
    with running_registry(write(tmp_path / "registry", {}), peer) as registry:
        inputs = {"LOCK": "check", "REGISTRY": f"{registry.address}/Team", "TAG": "v1", "USERNAME": USER}
        inputs |= {"PASSWORD": PASSWORD, "KEY": key.private.read_text()}
        job = {"GITHUB_OUTPUT": str(tmp_path / "output"), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        job |= {"PATH": f"{Path(ENVBUILD).parent}:{os.environ['PATH']}", **{f"INPUT_{k}": v for k, v in inputs.items()}}
        subprocess.run([ROOT / ".github/actions/publish/publish.sh"], cwd=built, env=os.environ | job, check=True)
        (image,) = json.loads((tmp_path / "output").read_text().removeprefix("images="))
        policy, login = write_policy(tmp_path / "policy.toml", key), sign_in(tmp_path / "docker", registry.address)
        verdict = envbuild("verify", image["reference"], "--policy", policy, home=tmp_path / "host", env=login)
    assert f"admitted base {image['image']}" in verdict.stdout
