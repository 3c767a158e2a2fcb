"""Embedded packages and overlapping files in the SBOM, in comparisons, and in what the commands print."""

import pytest
from support.commands import envbuild, envbuild_json
from support.samples.carriers import MODULES, go_program
from support.samples.images import SITE, make_image, write_tree
from support.samples.roots import CARRYING_ROOT, installed_wheel
from support.sbom import components, properties, schema_errors

from envbuild import scan
from envbuild_attest.sbom.compare import compare
from envbuild_attest.sbom.write import render
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree
from envbuild_attest.scan.inventory import Inventory


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("root"), CARRYING_ROOT)


@pytest.fixture(scope="module")
def inventory(root):
    return Inventory.from_bytes(scan_tree(FolderTree(root)).to_bytes())


@pytest.fixture
def sbom(inventory):
    return render(inventory, name="root", digest=None)


def named(sbom, name):
    return next(each for each in components(sbom) if each["name"] == name)


def test_each_is_a_child_of_the_package_that_ships_it_or_else_of_its_file(sbom, inventory):
    children = {top["name"]: {each["name"] for each in components(top)} for top in sbom["components"]}
    assert {name: names for name, names in children.items() if names} == {
        "hello": {"stdlib", "example.org/tool", "github.com/BurntSushi/toml"},
        "bridge": {"org.example:helper", "innards"},
        "/opt/rg": {"grep"},
        f"/{SITE}/bridge/changed": {"stdlib"},
    }
    helper = named(sbom, "org.example:helper")
    assert helper["evidence"]["occurrences"] == [{"location": f"/{SITE}/bridge/all.zip!/lib/helper.jar"}]
    assert properties(helper) == {"package:embedded": "jar"}
    assert named(sbom, "innards")["licenses"] == [{"expression": "MIT OR Apache-2.0"}]
    assert schema_errors(sbom) == []
    found = compare(sbom, inventory, name="root", digest=None)
    assert (found.mismatches, found.warnings) == ((), ())


def test_a_shipped_file_whose_packages_cannot_be_read_is_listed(sbom):
    listed = properties(named(sbom, f"/{SITE}/bridge/damaged"))
    assert listed["file:status"] == "unexamined"
    assert listed["file:not-examined"] == "its cargo-auditable data is damaged"


@pytest.mark.parametrize(
    "edit",
    [
        lambda sbom: named(sbom, "hello").pop("components"),
        lambda sbom: named(sbom, "innards").update(version="0.4.3"),
        lambda sbom: named(sbom, "idna").update(components=named(sbom, "bridge").pop("components")),
        lambda sbom: sbom["components"].remove(named(sbom, f"/{SITE}/eye.py")),
    ],
)
def test_todays_sbom_may_not_omit_or_misstate_any_of_this(sbom, inventory, edit):
    edit(sbom)
    assert compare(sbom, inventory, name="root", digest=None).mismatches


@pytest.mark.parametrize("on_disk", ["first", "second", "neither"])
def test_a_file_that_two_wheels_record_differently_is_flagged_whichever_won(tmp_path, caplog, on_disk):
    first = installed_wheel("a", {"eye.py": "first", "same.py": "same"})
    second = installed_wheel("b", {"eye.py": "second", "same.py": "same"})
    (file,) = scan(write_tree(tmp_path, first | second | {f"{SITE}/eye.py": on_disk})).files
    assert (file.path, file.status) == (f"/{SITE}/eye.py", "modified")
    assert file.note == "recorded differently by pkg:pypi/a@1.0 and pkg:pypi/b@1.0"
    assert f"a 1.0 and b 1.0 install different files at /{SITE}/eye.py," in caplog.text


def test_a_scan_that_reuses_an_inventory_finds_the_same(root, inventory):
    assert scan_tree(FolderTree(root), previous=inventory) == inventory


def test_the_table_and_the_api_keep_embedded_packages_apart_from_installed_ones(root):
    found = scan(root)
    assert {package.ecosystem for package in found.packages} == {"deb", "pypi"}
    assert ("grep", "cargo", "/opt/rg") in [(each.name, each.ecosystem, each.vendored_in) for each in found.embedded]
    result = envbuild("scan", root, "--format", "table")
    assert ["hello", "stdlib", "1.24.2", "golang"] in map(str.split, result.stdout.splitlines())
    assert "5 packages and 7 embedded" in result.stdout
    assert "bridge/damaged are listed" in " ".join(result.stderr.split())


@pytest.mark.slow
def test_diff_shows_what_changed_inside_a_package_even_if_its_file_moved(tmp_path, peer):
    newer = go_program(MODULES.replace("v1.3.2", "v1.4.0"))
    make_image(tmp_path / "old", peer, installed_wheel("tool", {"tool-1/run": go_program()}))
    make_image(tmp_path / "new", peer, installed_wheel("tool", {"tool-2/run": newer}))
    found = envbuild_json("diff", tmp_path / "old", tmp_path / "new")["embedded"]
    (change,) = found.pop("changed")
    assert (change["carrier"], change["before"]["version"], change["version"]) == ("tool", "v1.3.2", "v1.4.0")
    assert found == {"added": [], "removed": []}
    assert "github.com/BurntSushi/toml in tool" in envbuild("diff", tmp_path / "old", tmp_path / "new").stdout
