"""The packages of a JavaScript project in an image, and the owners of the files that its manager wrote."""

import json

import pytest
from support.samples.images import write_tree
from support.samples.pickles import zipped

from envbuild_attest.scan import catalogue
from envbuild_attest.scan.folder import FolderTree

RECORD = {"usr/lib/envbuild/meta/npm.json": '{"format": 1, "manager": "pnpm"}'}
REAL = "workspace/node_modules/.pnpm/leaf@1.0.0/node_modules/leaf"
CACHE = "home/sandbox/.yarn/berry/cache"
FILES = {
    "usr/local/lib/node_modules/pnpm/package.json": '{"name": "pnpm", "version": "10.0.0"}',
    f"{REAL}/package.json": '{"name": "leaf", "version": "1.0.0"}',
    f"{REAL}/node_modules/fixture.js": "",
    "workspace/node_modules/.bin/leaf": "",
    "workspace/node_modules/.modules.yaml": "",
    "workspace/node_modules/planted.js": "",
}


@pytest.fixture
def root(tmp_path):
    root = write_tree(tmp_path / "root", FILES)
    (root / "workspace/node_modules/leaf").symlink_to(f"/{REAL}")
    (root / CACHE).mkdir(parents=True)
    for name, needs in (("@team/top", {"zipped": "1"}), ("zipped", {})):
        manifest = json.dumps({"name": name, "version": "2.0.0", "dependencies": needs})
        (root / CACHE / f"{name[-3:]}.zip").write_bytes(zipped({f"node_modules/{name}/package.json": manifest}))
    (root / CACHE / "damaged.zip").write_bytes(b"PK")
    return root


def scan(root):
    inventory = catalogue.scan_tree(FolderTree(root))
    stray = {file.path.rpartition("/")[2] for file in inventory.stray_files()}
    return {package.name: package for package in inventory.packages}, stray - {"npm.json"}


def test_archives_are_packages_and_only_what_no_manager_writes_is_unowned(root):
    packages, stray = scan(write_tree(root, RECORD))
    assert stray == {"planted.js", "damaged.zip"}
    owned = {name: each.file_count for name, each in packages.items()}
    assert owned == {
        "pnpm": 4,
        "leaf": 2,
        "@team/top": 1,
        "zipped": 1,
    }
    assert packages["@team/top"].depends == (packages["zipped"].ref,)


def test_an_image_without_the_builds_record_is_described_as_it_always_was(root):
    packages, stray = scan(root)
    assert packages.keys() == {"pnpm", "leaf"}
    assert {"leaf", ".modules.yaml", "fixture.js", "top.zip"} <= stray
