"""The EROFS reader returns the files that the kernel would see, or refuses the image as malformed."""

import os
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples.erofs import SUPERBLOCK, dirent_at, inode_of, mkfs, read_all
from support.samples.images import write_tree

from envbuild_attest.scan.erofs import ErofsTree
from envbuild_attest.scan.folder import FolderTree
from envbuild_core.errors import MalformedError
from envbuild_core.image.store import Store


def assert_same_as_fsck(peer, image, target):
    """Check that the reader agrees with what fsck.erofs extracts, and return the number of entries."""
    subprocess.run([peer("fsck.erofs"), f"--extract={target}", "--preserve-perms", image], check=True)
    theirs = FolderTree(target)
    with image.open("rb") as file:
        ours = ErofsTree(file.fileno())
        entries = list(ours.entries())
        listings = [{e.path: (e.kind, e.mode, e.target) for e in each} for each in (entries, theirs.entries())]
        assert listings[0] == listings[1]
        for path in (entry.path for entry in entries if entry.kind == "file"):
            with theirs.open(path) as extracted:
                assert ours.open(path).read() == extracted.read(), path
    return len(entries)


@pytest.mark.parametrize("options", [(), ("-Eforce-inode-extended",), ("-Enoinline_data",)])
def test_every_size_and_layout_reads_as_fsck_extracts_it(peer, tmp_path, options):
    sizes = (0, 1, 4063, 4064, 4095, 4096, 4097, 65536, 65537, 1_000_003)
    files = {f"sizes/{size}": os.urandom(size) for size in sizes} | {f"many/{n:040}": "" for n in range(500)}
    tree = write_tree(tmp_path / "tree", files | {"é \n" + "x" * 250: "odd", os.fsdecode(b"\xff"): "not UTF-8"})
    (tree / "link").symlink_to("sizes/../" * 100)
    (tree / "twin").hardlink_to(tree / "sizes/4097")
    mkfs(peer("mkfs.erofs"), tree, tmp_path / "image", *options)
    assert assert_same_as_fsck(peer, tmp_path / "image", tmp_path / "out") == 517


def test_the_reference_image_reads_as_fsck_extracts_it(peer, in_workshop, base_image, tmp_path):
    store = Store(in_workshop)
    image = store.folder(store.resolve(base_image).digest) / "rootfs.erofs"
    assert assert_same_as_fsck(peer, image, tmp_path / "out") > 5000


@pytest.fixture(scope="module")
def small(peer, tmp_path_factory):
    """The bytes of a valid image whose root holds `aa`, `bb`, `dir` and `link`."""
    folder = tmp_path_factory.mktemp("erofs")
    tree = write_tree(folder / "tree", {"aa": "text", "bb": "more", "dir/file": "x" * 4200})
    (tree / "link").symlink_to("aa")
    return bytes(mkfs(peer("mkfs.erofs"), tree, folder / "image"))


def _rename(data, old, new):
    at = data.index(b"aabb") + b"aabb".index(old)
    data[at : at + 2] = new


def _set(data, at, form, value):
    struct.pack_into(form, data, at, value)


# Ways to damage the `small` image, each under the words that the error must contain.
DAMAGE = {
    "duplicate or unsorted": lambda data: _rename(data, b"bb", b"aa"),
    "duplicate or unsorted entries": lambda data: _rename(data, b"aa", b"cc"),
    "an invalid name": lambda data: _rename(data, b"bb", b"b/"),
    "features that envbuild does not read": lambda data: _set(data, SUPERBLOCK + 80, "<I", 0x40),
    "wrong checksum": lambda data: _set(data, SUPERBLOCK + 8, "<I", 1) or _set(data, SUPERBLOCK + 4, "<I", 0),
    "extended attributes": lambda data: _set(data, inode_of(data, b"aa") + 2, "<H", 1),
    "whiteout": lambda data: _set(data, inode_of(data, b"aa") + 4, "<H", 0o020000),
    "setuid": lambda data: _set(data, inode_of(data, b"aa") + 4, "<H", 0o104755),
    "compressed": lambda data: _set(data, inode_of(data, b"aa"), "<H", 1 << 1),
    "outside the file system": lambda data: _set(data, dirent_at(data, b"aa"), "<Q", 1 << 40),
    "not of the type": lambda data: _set(data, dirent_at(data, b"aa") + 10, "<B", 2),
    "linked twice": lambda data: _set(data, dirent_at(data, b"dir"), "<Q", data[dirent_at(data, b".")]),
    "cut short": lambda data: data.__delitem__(slice(-4096, None)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_what_the_kernel_might_read_differently_is_malformed(small, problem):
    assert read_all(small)["/aa"][1] == b"text"
    DAMAGE[problem](data := bytearray(small))
    with pytest.raises(MalformedError, match=problem):
        read_all(data)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(changes=st.dictionaries(st.integers(SUPERBLOCK, SUPERBLOCK + 700), st.integers(0, 255), min_size=1, max_size=4))
def test_any_damage_gives_a_sound_tree_or_malformed(small, changes):
    data = bytearray(small)
    for at, value in changes.items():
        data[at] = value
    try:
        assert "/" in read_all(data)
    except MalformedError as error:
        assert error.message.startswith("rootfs.erofs is malformed")  # noqa: PT017
