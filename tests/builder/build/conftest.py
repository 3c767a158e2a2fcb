import shutil
from contextlib import ExitStack

import pytest
from support.samples.images import write_tree

from envbuild_attest.scan.erofs import ErofsTree
from envbuild_core.image.manifest import ROOTFS
from envbuild_core.image.store import Store


@pytest.fixture
def variant(workshop, base_image, tmp_path):
    """`variant(tables, files)` is a folder with the reference image's lock, and its spec with more in it."""

    def make(tables="", files=None, *, setup="[]", folder="project"):
        name = tmp_path.name.removeprefix("test_")
        spec = f'name = "{name}"\nsetup = {setup}\n[debian]\npackages = ["git", "curl"]\n{tables}'
        project = write_tree(tmp_path / folder, {"envbuild.toml": spec, **(files or {})})
        if not (project / "envbuild.lock").exists():
            shutil.copy(workshop.spec(base_image).with_suffix(".lock"), project)
        return project

    return make


@pytest.fixture
def root_of(in_workshop):
    """`root_of(digest)` gives the entries of that image's root by path, and a function that reads one."""
    with ExitStack() as stack:

        def read(digest):
            tree = ErofsTree(stack.enter_context(Store(in_workshop).open(digest)).fileno(ROOTFS))
            return {entry.path: entry for entry in tree.entries()}, lambda path: tree.open(path).read()

        yield read
