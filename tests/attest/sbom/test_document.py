"""The SBOM of a small root with packages of each ecosystem: what it lists, and how it is compared with a scan."""

import hashlib
import json

import pytest
from packageurl import PackageURL
from support.commands import envbuild
from support.samples.images import SITE, SMALL_ROOT, write_tree
from support.samples.pickles import harmless
from support.sbom import components, properties, schema_errors

from envbuild_attest.sbom.compare import compare
from envbuild_attest.sbom.write import render
from envbuild_attest.scan import revision
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree

STATUS = """\
Package: hello
Status: install ok installed
Architecture: amd64
Maintainer: Debian QA Group <packages@example.org>
Source: greetings (1:5.0.20-1)
Version: 1:5.0.20-1+b1
Depends: absent | python3-setuptools (>= 1)

Package: python3-setuptools
Status: install ok installed
Architecture: all
Version: 78.1.1-0.1

Package: removed
Status: deinstall ok config-files
Version: 1.0
"""
DEBIAN_SETUPTOOLS = "usr/lib/python3/dist-packages/setuptools-78.1.1.egg-info/PKG-INFO"
VENDORED = "carrier/_vendor/six-1.16.0.dist-info/METADATA"
ROOT = {
    **SMALL_ROOT,
    "var/lib/dpkg/status": STATUS,
    "var/lib/dpkg/info/hello.md5sums": f"{hashlib.md5(b'the original').hexdigest()}  usr/bin/hello\n",
    "var/lib/dpkg/info/python3-setuptools.list": f"/{DEBIAN_SETUPTOOLS}\n",
    DEBIAN_SETUPTOOLS: "Name: setuptools\nVersion: 78.1.1\n",
    f"{SITE}/foo-1.0.egg-info": "Name: foo\nVersion: 1.0\nSummary: one\n  two\nLicense: Apache License, Version 2.0\n",
    f"{SITE}/carrier-2.dist-info/METADATA": "Name: carrier\nVersion: 2\nRequires-Dist: IDNA\nLicense: Terms\n"
    + "        Permission is given, on conditions.\n" * 50,
    f"{SITE}/carrier-2.dist-info/RECORD": f"{VENDORED},,\n",
    f"{SITE}/{VENDORED}": "Name: six\nVersion: 1.16.0\n",
    "node_modules/a/package.json": '{"name": "lodash", "version": "4.17.21", "license": "(MIT OR CC0-1.0)"}',
    "node_modules/rxjs/package.json": '{"name": "rxjs", "version": "7.8.1", "dependencies": {"a": "npm:lodash"}}',
    "node_modules/rxjs/ajax/package.json": '{"name": "rxjs/ajax", "version": "1.0.0"}',
    "node_modules/@Team/JSONStream/package.json": '{"name": "@Team/JSONStream", "version": "1.0.0"}',
    "models/a\nb": harmless(),
}


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    return scan_tree(FolderTree(write_tree(tmp_path_factory.mktemp("root"), ROOT)))


@pytest.fixture
def sbom(inventory):
    return render(inventory, name="root", digest=None)


@pytest.fixture
def named(sbom):
    """The components of `sbom` by name. Changing one changes `sbom`."""
    return {component["name"]: component for component in components(sbom)}


def test_each_installed_package_is_listed_once_and_nothing_else_is(sbom):
    assert sorted(component["purl"] for component in components(sbom) if "purl" in component) == [
        "pkg:deb/debian/hello@1:5.0.20-1%2Bb1?arch=amd64&distro=debian-13&upstream=greetings%401:5.0.20-1",
        "pkg:deb/debian/python3-setuptools@78.1.1-0.1?arch=all&distro=debian-13",
        "pkg:npm/%40Team/JSONStream@1.0.0",
        "pkg:npm/lodash@4.17.21",
        "pkg:npm/rxjs@7.8.1",
        "pkg:pypi/carrier@2",
        "pkg:pypi/foo@1.0",
        "pkg:pypi/idna@3.6",
        "pkg:pypi/six@1.16.0",
    ]
    assert schema_errors(sbom) == []


def test_versions_licences_suppliers_and_vendored_copies(named):
    assert PackageURL.from_string(named["hello"]["purl"]).version == "1:5.0.20-1+b1"
    assert named["hello"]["supplier"]["name"].startswith("Debian QA Group")
    assert named["foo"]["licenses"] == [{"license": {"id": "Apache-2.0"}}]
    assert named["carrier"]["licenses"] == [{"license": {"name": "Terms"}}]
    assert named["lodash"]["licenses"] == [{"expression": "(MIT OR CC0-1.0)"}]
    assert named["carrier"]["components"] == [named["six"]]
    assert properties(named["python3-setuptools"])["package:provides"] == "pkg:pypi/setuptools@78.1.1"
    assert (named["debian"]["type"], named["debian"]["version"]) == ("operating-system", "13")


def test_the_graph_follows_each_ecosystems_own_rules(sbom, named):
    graph = {edge["ref"]: edge["dependsOn"] for edge in sbom["dependencies"]}
    for name, needed in (("hello", "python3-setuptools"), ("carrier", "idna"), ("rxjs", "lodash")):
        assert graph[named[name]["bom-ref"]] == [named[needed]["bom-ref"]]
    assert [each["aggregate"] for each in sbom["compositions"]] == ["complete", "incomplete"]


def test_every_file_has_an_owner_or_is_listed_and_a_changed_one_is_marked(named):
    listed = {name: properties(each)["file:status"] for name, each in named.items() if each["type"] == "file"}
    assert (listed["/etc/motd"], listed["/usr/bin/hello"]) == ("unowned", "modified")
    assert named["/etc/motd"]["hashes"][0]["content"] == hashlib.sha256(ROOT["etc/motd"].encode()).hexdigest()
    assert properties(named["hello"])["package:modified"] == "true"
    owned = sum(int(properties(each).get("package:files", 0)) for each in named.values())
    assert owned + list(listed.values()).count("unowned") == len(ROOT)


def test_the_same_files_give_the_same_bytes(tmp_path):
    one = write_tree(tmp_path / "one/root", ROOT)
    other = write_tree(tmp_path / "other/root", dict(reversed(ROOT.items())))
    first, second = (envbuild("scan", root, env={"PYTHONHASHSEED": seed}) for root, seed in ((one, "1"), (other, "2")))
    assert first.stdout == second.stdout
    assert json.loads(first.stdout)["specVersion"] == "1.6"
    assert "lodash  " in envbuild("scan", one, "--format", "table").stdout


def test_the_paths_of_a_model_with_several_copies_are_in_order(tmp_path):
    paths = [f"/copy-{number:02}" for number in range(30)]
    inventory = scan_tree(FolderTree(write_tree(tmp_path, {path[1:]: harmless() for path in paths})))
    (model,) = [each for each in components(render(inventory, name="root", digest=None)) if "evidence" in each]
    assert [place["location"] for place in model["evidence"]["occurrences"]] == paths


def test_a_difference_is_only_a_warning_where_that_cataloguer_has_changed_since(sbom, named, inventory, monkeypatch):
    def outcome():
        found = compare(sbom, inventory, name="root", digest=None)
        return len(found.mismatches), len(found.warnings)

    assert outcome() == (0, 0)
    named["rxjs"]["description"] = "what an older scanner said"
    assert outcome() == (1, 0)
    monkeypatch.setitem(revision.CHANGES, revision.REVISION + 1, frozenset({"npm"}))
    assert outcome() == (0, 1)
    named["idna"]["version"] = "3.7"
    assert outcome() == (1, 1)
