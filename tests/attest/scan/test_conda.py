"""Finding conda packages, and keeping true the SBOMs that were signed before they were catalogued."""

import hashlib
import json

import pytest
from support.hosts import advisory
from support.samples.images import write_tree
from support.sbom import components, schema_errors

from envbuild_attest.advisories.assessment import assess
from envbuild_attest.sbom import write
from envbuild_attest.sbom.compare import compare
from envbuild_attest.scan import catalogue, ownership
from envbuild_attest.scan.cataloguers.table import CATALOGUERS
from envbuild_attest.scan.folder import FolderTree

SITE = "lib/python3.12/site-packages"
FILES = {f"{SITE}/attrs.py": "", f"{SITE}/attrs-3.6.dist-info/METADATA": "Name: attrs\nVersion: 3.6\n"}
BUILT = {"usr/lib/envbuild/meta/conda.json": '{"format": 1, "prefix": "/opt/conda"}'}
PURL = "pkg:conda/attrs@3.6?build=py_0&channel=conda-forge"


def environment(**fields):
    paths = [{"_path": path, "sha256": hashlib.sha256(text.encode()).hexdigest()} for path, text in FILES.items()]
    record = {"name": "attrs", "version": "3.6", "build": "py_0", "channel": "conda-forge", "depends": ["python >=3"]}
    record |= {"files": list(FILES), "paths_data": {"paths": paths}, **fields}
    records = {"attrs-3.6-py_0": record, "python-3.12-0": {"name": "python", "version": "3.12"}}
    files = FILES | {f"conda-meta/{name}.json": json.dumps(value) for name, value in records.items()}
    return {f"opt/conda/{path}": text for path, text in files.items()}


def scan(folder, files):
    return catalogue.scan_tree(FolderTree(write_tree(folder, files)))


def test_a_conda_package_owns_its_files_and_its_python_package_is_still_checked(tmp_path, host):
    inventory = scan(tmp_path / "root", BUILT | environment())
    assert [file.path for file in inventory.stray_files() if file.path.startswith("/opt")] == []
    packages = {package.purl: package for package in inventory.packages}
    carrier, inner = packages[PURL], packages["pkg:pypi/attrs@3.6"]
    assert (carrier.file_count, carrier.depends) == (3, (packages["pkg:conda/python@3.12"].ref,))
    assert (inner.file_count, inner.parent) == (0, carrier.ref)
    assert schema_errors(write.render(inventory, name="root", digest=None)) == []

    host.import_advisories(advisory(name="attrs"))
    assessment = assess(inventory, host.home)
    assert [finding.purl for finding in assessment.findings] == [inner.purl]
    assert assessment.unchecked == (PURL, "pkg:conda/python@3.12")


def test_a_changed_file_is_listed_and_no_file_outside_the_environment_can_be_claimed(tmp_path):
    files = environment(files=["../../etc/motd", "/etc/motd"]) | {f"opt/conda/{SITE}/attrs.py": "changed"}
    stray = {file.path: file.modified for file in scan(tmp_path, BUILT | files | {"etc/motd": ""}).stray_files()}
    assert (stray[f"/opt/conda/{SITE}/attrs.py"], stray["/etc/motd"]) == (True, False)


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000, '{"name": 1}', '{"name": "/", "version": "1"}'], ids=len)
def test_a_damaged_record_is_an_unowned_file(tmp_path, text):
    inventory = scan(tmp_path, BUILT | {"opt/conda/conda-meta/x.json": text})
    assert "/opt/conda/conda-meta/x.json" in [file.path for file in inventory.stray_files()]


def test_an_sbom_from_before_conda_is_accepted_but_may_misstate_nothing_else(tmp_path, monkeypatch):
    files = environment(channel="https://example.com/t/secret/conda-forge")
    with monkeypatch.context() as release:
        release.setattr(ownership, "CATALOGUERS", [each for each in CATALOGUERS if each.purl_type != "conda"])
        release.setattr(write, "REVISION", 1)
        signed = write.render(scan(tmp_path, files), name="root", digest=None)
    inventory = scan(tmp_path, files)
    assert "secret" not in json.dumps(write.render(inventory, name="root", digest=None))
    found = compare(signed, inventory, name="root", digest=None)
    assert (len(found.mismatches), len(found.warnings)) == (0, 2)

    (inner,) = [each for each in components(signed) if each.get("purl") == "pkg:pypi/attrs@3.6"]
    inner["version"] = "3.7"
    assert compare(signed, inventory, name="root", digest=None).mismatches
