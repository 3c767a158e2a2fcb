"""An ecosystem is one builder folder, one .nix file and one cataloguer, each of which is named in one table.

These tests add the ecosystem in `toy/` to a copy of the packages, in the steps that docs/ecosystems.md describes.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, envbuild, envbuild_json
from support.sbom import components
from support.servers.mirrors import Mirror
from support.signing import predicate

TOY = Path(__file__).with_name("toy")
FOLDERS = "builder/envbuild_builder/ecosystems"
NIX = "builder/envbuild_builder/nix"
CATALOGUERS = "attest/envbuild_attest/scan/cataloguers"
NOT_CATALOGUERS = {"__init__", "licenses", "meta", "records", "system", "table"}

FILES = {
    "builder folder": ("builder", f"{FOLDERS}/toy"),
    "nix file": ("toy.nix", f"{NIX}/ecosystems/toy.nix"),
    "cataloguer": ("cataloguer.py", f"{CATALOGUERS}/toy.py"),
}
ROWS = {
    "builder table": (f"{FOLDERS}/table.py", "    FlakesEcosystem(),\n", "    ToyEcosystem(),\n"),
    "nix table": (f"{NIX}/ecosystems.nix", "  ./ecosystems/flakes.nix\n", "  ./ecosystems/toy.nix\n"),
    "scanner table": (f"{CATALOGUERS}/table.py", "    models.CATALOGUER,\n", "    toy.CATALOGUER,\n"),
}
IMPORTS = {
    "builder table": "from envbuild_builder.ecosystems.toy.ecosystem import ToyEcosystem\n",
    "scanner table": "from envbuild_attest.scan.cataloguers import toy\n",
}

PRINT_THE_PYTHON_TABLES = """
import json, sys
from envbuild_attest.scan.cataloguers.table import CATALOGUERS
from envbuild_builder.ecosystems.table import ECOSYSTEMS
modules = {id(vars(module).get("CATALOGUER")): name for name, module in sys.modules.items() if ".cataloguers." in name}
print(json.dumps({
    "builder table": [type(ecosystem).__module__.split(".")[-2] for ecosystem in ECOSYSTEMS.values()],
    "scanner table": [modules[id(cataloguer)].split(".")[-1] for cataloguer in CATALOGUERS],
}))
"""


def python_path(root):
    """Return the variable that makes Python import the builder and the scanner from `root`."""
    folders = [str(root / "builder"), str(root / "attest"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def gaps(root):
    """Return the places that lack an ecosystem which another place has, by the ecosystem's name."""
    command = [sys.executable, "-c", PRINT_THE_PYTHON_TABLES]
    places = json.loads(subprocess.check_output(command, env=os.environ | python_path(root))) | {
        "nix table": re.findall(r"(?m)^ *\./ecosystems/(\w+)\.nix", (root / NIX / "ecosystems.nix").read_text()),
        "builder folder": {path.parent.name for path in root.glob(f"{FOLDERS}/*/*.py")},
        "nix file": {path.stem for path in root.glob(f"{NIX}/ecosystems/*.nix")},
        "cataloguer": {path.stem for path in root.glob(f"{CATALOGUERS}/*.py")} - NOT_CATALOGUERS,
    }
    everything = set().union(*places.values())
    lacking = {name: {place for place, names in places.items() if name not in names} for name in everything}
    return {name: missing for name, missing in lacking.items() if missing}


def copy_with_toy(root, *, without=()):
    """Copy the builder and the scanner to `root`, and add the toy ecosystem except for the parts in `without`."""
    for package in ("builder", "attest"):
        shutil.copytree(ROOT / package, root / package)
    for part, (source, target) in FILES.items():
        if part not in without:
            copy = shutil.copytree if (TOY / source).is_dir() else shutil.copy
            copy(TOY / source, root / target)
    for part, (table, last_row, row) in ROWS.items():
        if part not in without:
            text = (root / table).read_text()
            assert last_row in text
            (root / table).write_text(IMPORTS.get(part, "") + text.replace(last_row, last_row + row))
    return root


def test_every_ecosystem_has_its_three_parts_and_is_in_the_three_tables():
    assert gaps(ROOT) == {}, "docs/ecosystems.md says what an ecosystem needs"


@pytest.mark.parametrize(
    "without",
    [{"builder table"}, {"nix table"}, {"scanner table"}, {"nix file"}, {"cataloguer", "scanner table"}, set(ROWS)],
    ids=lambda parts: ", ".join(sorted(parts)),
)
def test_a_forgotten_part_is_noticed(tmp_path, without):
    assert gaps(copy_with_toy(tmp_path, without=without)) == {"toy": without}


def test_reading_a_spec_imports_no_solver_and_no_network_client():
    script = "import sys, envbuild_builder.build.image, envbuild_builder.specfile.loading; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"envbuild_builder.fetch.fetcher", "huggingface_hub", "packaging", "requests", "uv"}


def test_a_new_ecosystem_is_locked_built_and_found_in_the_sbom(variant, in_workshop, tmp_path):
    root = copy_with_toy(tmp_path / "packages")
    assert gaps(root) == {}
    project = variant('[toy]\npackages = ["hello"]')
    with Mirror().running() as mirror:
        mirror.files["/hello"] = f"1.0\n{os.urandom(8).hex()}\n".encode()
        options = {"cwd": project, "env": python_path(root) | {"TOY_MIRRORS": mirror.url}}
        assert "added toy hello 1.0" in envbuild("lock", **options).stdout
        (locked,) = json.loads((project / "envbuild.lock").read_text())["toy"]["artifacts"]
        (in_workshop.cache / "downloads" / locked["sha256"]).unlink()  # The build must download it again.
        envbuild("sign", "--out", tmp_path / "out", **options)
    assert "pkg:toy/hello@1.0" in {component.get("purl") for component in components(envbuild_json("sbom", **options))}
    (signer,) = (tmp_path / "out/attestations").iterdir()
    dependencies = predicate(signer)["buildDefinition"]["resolvedDependencies"]
    assert "pkg:toy/hello@1.0" in {dependency.get("uri") for dependency in dependencies}
    envbuild("verify", "--deep", project / "envbuild.toml", **options)

    policy = tmp_path / "policy.toml"
    (key,) = in_workshop.keys.glob("*.pub")
    policy.write_text(f'[[signers]]\nkey = "{key}"\n[packages]\ndeny = ["pkg:toy/hello"]\n')
    assert "denied-package" in envbuild("verify", "--policy", policy, status=3, **options).stdout
