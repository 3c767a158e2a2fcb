"""Scanning one file for the packages inside it."""

import pytest
from support.samples.images import write_tree

from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree


@pytest.fixture
def inside(tmp_path_factory):
    """`inside(content, path)` gives the purls in a file, each with its member if it has one, and what was not read."""

    def scan(content, path="file"):
        inventory = scan_tree(FolderTree(write_tree(tmp_path_factory.mktemp("tree"), {path: content})))
        found = {f"{package.purl} {package.member}".strip() for package in inventory.embedded}
        return found, "".join(each.reason for each in inventory.unexamined)

    return scan
