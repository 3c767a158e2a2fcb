"""EROFS images to read, and to damage."""

import os
import struct
import subprocess
import tempfile

from envbuild_attest.scan.erofs import ErofsTree

SUPERBLOCK = 1024


def mkfs(program, tree, target, *options):
    """The image of a folder. Its checksum is off, so that a changed byte reaches the checks behind it."""
    command = [program, "--quiet", "--all-root", "-x-1", "-T0", "-U", "0" * 8 + "-0000" * 3 + "-" + "0" * 12, *options]
    subprocess.run([*command, target, tree], check=True)
    data = bytearray(target.read_bytes())
    data[SUPERBLOCK + 8] &= ~1
    return data


def read_all(data):
    """Every entry of an image by path, with a file's content."""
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
    """Where the record of `name` is, in a root folder small enough to lie next to its inode."""
    start = inode_at(data, struct.unpack_from("<H", data, SUPERBLOCK + 14)[0]) + 32
    size, names_at = struct.unpack_from("<I", data, start - 24)[0], struct.unpack_from("<H", data, start + 8)[0]
    offsets = [struct.unpack_from("<H", data, start + at + 8)[0] for at in range(0, names_at, 12)]
    names = [bytes(data[start + a : start + b]) for a, b in zip(offsets, [*offsets[1:], size], strict=True)]
    return start + 12 * names.index(name)


def inode_at(data, nid):
    return struct.unpack_from("<I", data, SUPERBLOCK + 40)[0] * 4096 + nid * 32


def inode_of(data, name):
    return inode_at(data, struct.unpack_from("<Q", data, dirent_at(data, name))[0])
