from contextlib import ExitStack

import pytest

from envbuild_attest.scan.erofs import ErofsTree
from envbuild_core.image.manifest import ROOTFS
from envbuild_core.image.store import Store


@pytest.fixture
def root_of(in_workshop):
    """`root_of(digest)` gives the entries of that image's root by path, and a function that reads one."""
    with ExitStack() as stack:

        def read(digest):
            tree = ErofsTree(stack.enter_context(Store(in_workshop).open(digest)).fileno(ROOTFS))
            return {entry.path: entry for entry in tree.entries()}, lambda path: tree.open(path).read()

        yield read
