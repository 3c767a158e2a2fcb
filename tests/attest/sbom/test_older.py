"""An SBOM that an earlier release made is accepted if it differs only in what was added or rated again since."""

import copy
import hashlib
import json
import subprocess
from dataclasses import replace

import pytest
from support.releases import first_release
from support.samples.images import SITE, write_tree
from support.samples.pickles import dangerous, harmless
from support.samples.roots import CARRYING_ROOT
from support.sbom import components

from envbuild_attest.sbom.compare import compare
from envbuild_attest.sbom.write import render
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree
from envbuild_attest.scan.inventory import Model, ModelCard

pytestmark = pytest.mark.slow

RELEASES = {"1": "bad107c", "2": "80b1641"}
"""A commit that had each earlier revision of the scanner."""
ROOT = CARRYING_ROOT | {"data/a.pkl": harmless(), "data/b.pkl": dangerous()}
MOTD = Model(f"sha256:{hashlib.sha256(ROOT['etc/motd'].encode()).hexdigest()}", ("/etc/motd",), "zip", True, "pickle")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("tree") / "root", ROOT)


@pytest.fixture(scope="module")
def inventory(root):
    return scan_tree(FolderTree(root))


@pytest.fixture(scope="module", params=RELEASES)
def released(request, root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command, environment = first_release(folder, RELEASES[request.param])
    environment["ENVBUILD_HOME"] = str(folder / "home")
    document = json.loads(subprocess.check_output([*command, "scan", root], cwd=folder, env=environment))
    assert {"name": "envbuild:scanner:revision", "value": request.param} in document["metadata"]["properties"]
    return document


@pytest.fixture
def older(released):
    return copy.deepcopy(released)


def judge(sbom, inventory):
    return compare(sbom, inventory, name="root", digest=None)


def named(sbom, name):
    return next(each for each in components(sbom) if each["name"] == name)


def rerated(inventory):
    """Return the inventory of a scanner that rates one model otherwise, drops another, and finds a third."""
    first, _ = inventory.models
    return replace(inventory, models=(replace(first, risk="dangerous", format="other", imports=()), MOTD))


def test_it_is_accepted_with_one_warning(older, inventory):
    found = judge(older, inventory)
    assert found.mismatches == ()
    (warning,) = found.warnings
    assert "(embedded packages not listed: 7, overlapping files not flagged: 1)" in warning


def test_only_an_older_sbom_may_rate_models_differently(older, inventory):
    found = judge(older, rerated(inventory))
    assert found.mismatches == ()
    assert "files rated again: 3" in found.warnings[0]
    assert len(judge(render(inventory, name="root", digest=None), rerated(inventory)).mismatches) == 3


def test_it_may_not_list_a_model_that_is_not_there_or_omit_one_from_a_hub(older, inventory):
    weights = replace(MOTD, format="onnx", pickle=False, risk="none", card=ModelCard("pkg:huggingface/a/b@1"))
    (omitted,) = judge(older, replace(inventory, models=(*inventory.models, weights))).mismatches
    assert "omits" in omitted
    named(older, "b.pkl")["evidence"]["occurrences"] = [{"location": "/etc/motd"}]
    (invented,) = judge(older, rerated(inventory)).mismatches
    assert "which the image does not have" in invented


FALSEHOODS = {
    "omits a package": lambda sbom: sbom["components"].remove(named(sbom, "bridge")),
    "misstates a package": lambda sbom: named(sbom, "hello").update(version="2.11"),
    "omits a modified file": lambda sbom: sbom["components"].remove(named(sbom, f"/{SITE}/bridge/changed")),
    "omits an unowned program": lambda sbom: sbom["components"].remove(named(sbom, "/opt/rg")),
    "misplaces a model": lambda sbom: named(sbom, "a.pkl").update(evidence={"occurrences": [{"location": "/x"}]}),
    "invents an embedded package": lambda sbom: named(sbom, "hello").update(
        components=[{"bom-ref": "embedded:x", "type": "library", "name": "x", "purl": "pkg:cargo/x@1"}]
    ),
}


@pytest.mark.parametrize("falsehood", FALSEHOODS)
def test_anything_else_is_still_a_mismatch(older, inventory, falsehood):
    FALSEHOODS[falsehood](older)
    assert judge(older, inventory).mismatches
