"""Makes and reads small EROFS images, and locates their structures so that a test can damage them."""

import os
import struct
import subprocess
import tempfile

from envbuild_attest.scan.erofs import ErofsTree

SUPERBLOCK = 1024


def mkfs(program, tree, target, *options):
    """Write the image of the folder `tree` to `target`, and return its bytes.

    The returned copy has the superblock's checksum disabled, so that a changed byte reaches the reader's later checks.
    """
    command = [program, "--quiet", "--all-root", "-x-1", "-T0", "-U", "0" * 8 + "-0000" * 3 + "-" + "0" * 12, *options]
    subprocess.run([*command, target, tree], check=True)
    data = bytearray(target.read_bytes())
    data[SUPERBLOCK + 8] &= ~1
    return data


def read_all(data):
    """Read a whole image and check that it is consistent. Return each path's entry and, for a file, its content."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        tree = ErofsTree(file.fileno())
        found = {}
        for entry in tree.entries():
            assert entry.path not in found
            assert entry.path == "/" or found[os.path.dirname(entry.path)][0].kind == "dir"
            content = tree.open(entry.path).read() if entry.kind == "file" else None
            assert content is None or len(content) == entry.size
            found[entry.path] = entry, content
        return found


def dirent_at(data, name):
    """Return the offset of the directory entry for `name` in the root, which must be small enough to be inline."""
    start = inode_at(data, struct.unpack_from("<H", data, SUPERBLOCK + 14)[0]) + 32
    size, names_at = struct.unpack_from("<I", data, start - 24)[0], struct.unpack_from("<H", data, start + 8)[0]
    offsets = [struct.unpack_from("<H", data, start + at + 8)[0] for at in range(0, names_at, 12)]
    names = [bytes(data[start + a : start + b]) for a, b in zip(offsets, [*offsets[1:], size], strict=True)]
    return start + 12 * names.index(name)


def inode_at(data, nid):
    """Return the offset of the inode with this number."""
    return struct.unpack_from("<I", data, SUPERBLOCK + 40)[0] * 4096 + nid * 32


def inode_of(data, name):
    """Return the offset of the inode of `name` in the root folder."""
    return inode_at(data, struct.unpack_from("<Q", data, dirent_at(data, name))[0])
