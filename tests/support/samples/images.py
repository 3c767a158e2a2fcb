"""Small images made with the host's own mkfs.erofs and veritysetup. They are well formed but cannot boot."""

import re
import subprocess

from envbuild_core.image.folder import describe
from envbuild_core.image.manifest import INITRD, KERNEL, LOCK, ROOTFS, VERITY, SandboxDefaults, Verity

SALT = "5a" * 32
SITE = "opt/venv/lib/python3.13/site-packages"


def wheel(name, version):
    """Return the files of an installed Python package, as contents by path."""
    info = f"{name}-{version}.dist-info"
    return {
        f"{SITE}/{name}/__init__.py": "",
        f"{SITE}/{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{SITE}/{info}/RECORD": f"{name}/__init__.py,,\n{info}/METADATA,,\n{info}/RECORD,,\n",
    }


SMALL_ROOT = {
    "usr/lib/os-release": 'ID=debian\nNAME="Debian GNU/Linux"\nVERSION_ID="13"\nVERSION_CODENAME=trixie\n',
    "usr/bin/hello": "#!/bin/sh\necho hello\n" + "#\n" * 4096,  # a root of one block would have an empty verity tree
    "var/lib/dpkg/status": "Package: hello\nStatus: install ok installed\nArchitecture: amd64\nVersion: 2.10-5\n",
    "var/lib/dpkg/info/hello.list": "/usr\n/usr/bin\n/usr/bin/hello\n",
    "etc/motd": "no package owns this\n",
    **wheel("idna", "3.6"),
}


def write_tree(root, files):
    """Write `files`, which maps relative paths to text or bytes, under the folder `root`, and return `root`."""
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def make_image(folder, peer, files=None, *, name="small", sandbox=None):
    """Write an unsigned image of `SMALL_ROOT` and `files` to `folder`, and return its manifest."""
    tree = write_tree(folder.with_name(folder.name + ".tree"), {**SMALL_ROOT, **(files or {})})
    folder.mkdir(parents=True, exist_ok=True)
    uuid = "00000000-0000-4000-8000-000000000000"
    mkfs = [peer("mkfs.erofs"), "--quiet", "--all-root", "-x-1", "-T0", "-U", uuid, folder / ROOTFS, tree]
    subprocess.run(mkfs, check=True)
    (folder / KERNEL).write_bytes(b"\x7fELF Linux version 6.12.0+test (test) #1 SMP Debian 6.12.0-1 (2025-01-01)\n\0")
    (folder / INITRD).write_bytes(b"not a real initrd")
    (folder / LOCK).write_text('{"format": 1, "platform": "x86_64-linux"}\n')
    return seal_image(folder, peer, name=name, sandbox=sandbox)


def seal_image(folder, peer, *, name="small", sandbox=None):
    """Write the verity tree, config and manifest for the layers in `folder` as they are now."""
    (folder / VERITY).unlink(missing_ok=True)
    command = [peer("veritysetup"), "format", "--no-superblock", f"--salt={SALT}", folder / ROOTFS, folder / VERITY]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    verity = Verity(re.search(r"Root hash:\s*(\w+)", report)[1], SALT)
    return describe(folder, name=name, verity=verity, env={}, sandbox=sandbox or SandboxDefaults())


def flip(path, offset=None):
    """Change one bit of a file, by default in its middle."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 if offset is None else offset)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))
