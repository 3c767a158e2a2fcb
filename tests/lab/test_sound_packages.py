"""Widely used packages hold test models, pickles and odd archives, and the default policy must admit them all."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.images import write_tree
from uv import find_uv_bin

from envbuild_attest.admission.judge.models import check_models
from envbuild_attest.policy import load_policy
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree

NAMES = Path(__file__).with_name("sound_packages.txt").read_text().split()


def inventory_of(requirement, folder):
    """Unpack the newest wheel of a package, with none of its dependencies, and return its inventory."""
    command = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--no-deps", "--no-build"]
    subprocess.run([*command, "--no-cache", "--target", folder / "site-packages", requirement], check=True)
    return scan_tree(FolderTree(folder))


@pytest.mark.parametrize("name", NAMES)
def test_a_widely_used_python_package_is_admitted(home, name):
    with tempfile.TemporaryDirectory() as folder:
        inventory = inventory_of(name, Path(folder))
    assert inventory.packages
    assert check_models(inventory, load_policy(None, home).models).reasons == ()


def test_debians_go_sources_are_admitted_with_one_warning(in_workshop, tmp_path):
    project = write_tree(tmp_path, {"envbuild.toml": 'name = "models-go"\n[debian]\npackages = ["golang-src"]\n'})
    envbuild("lock", cwd=project)
    envbuild("sign", cwd=project)
    verdict = envbuild_json("verify", cwd=project)
    assert verdict["admitted"]
    assert sum("damaged archives with no sign of a pickle" in warning for warning in verdict["warnings"]) == 1
