"""Unpack npm tarballs as npm would, and link their commands, without running any of their code.

Usage: npm_install.py ATTRIBUTES ROOT

ROOT is the folder that becomes the image's `/`. ATTRIBUTES is the step's JSON file. Its `packages` each have a `name`,
a `tarball`, and `targets`, the paths in the image at which to install it. Its `links` maps the path of each symbolic
link to make, such as an npm workspace's, to the link's destination.
"""

import json
import os
import posixpath
import shutil
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def unpack(tarball: str, folder: Path) -> None:
    """Extract a package's tarball into `folder`, without the tarball's own top folder.

    Only regular files are extracted, so no link can redirect a later file to somewhere else.
    """
    with tarfile.open(tarball) as archive:
        for member in archive:
            parts = [part for part in member.name.split("/") if part][1:]
            if ".." in parts:
                raise ValueError(f"its file {member.name!r} would land outside its folder")
            if parts and member.isfile() and (content := archive.extractfile(member)):
                path = folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o111 else 0o644)


def commands(folder: Path) -> dict[str, Path]:
    """Return the file of each command that the package in `folder` offers, by the command's name.

    They come from `bin` in its package.json, or else from `directories.bin`. As in npm, a name is cut to its last
    part, and a path cannot leave the package's folder.
    """

    def inside(path: str) -> Path:
        return folder / posixpath.normpath("/" + path.replace("\\", "/")).lstrip("/")

    manifest = json.loads((folder / "package.json").read_text("utf-8-sig", errors="replace"))
    listed, directories = manifest.get("bin"), manifest.get("directories")
    if isinstance(listed, str):
        listed = {manifest.get("name", folder.name): listed}
    elif isinstance(listed, list):
        listed = {path: path for path in listed}
    elif not listed and isinstance(directories, dict) and isinstance(directories.get("bin"), str):
        paths = sorted(inside(directories["bin"]).rglob("[!.]*"))
        listed = {path.name: str(path.relative_to(folder)) for path in paths}
    files = {posixpath.basename(name): inside(path) for name, path in (listed or {}).items() if isinstance(path, str)}
    return {name: file for name, file in files.items() if name not in ("", ".", "..") and file.is_file()}


def link(file: Path, command: Path) -> None:
    """Make `file` executable, and link `command` to it unless an earlier package has taken that name.

    Like npm, this removes a carriage return from the end of a `#!` line.
    """
    first, newline, rest = file.read_bytes().partition(b"\n")
    if first.startswith(b"#!") and first.endswith(b"\r"):
        file.write_bytes(first[:-1] + newline + rest)
    file.chmod(0o755)
    if not os.path.lexists(command):
        command.parent.mkdir(parents=True, exist_ok=True)
        command.symlink_to(os.path.relpath(file, command.parent))


class NpmInstaller:
    """Installs packages under the folder `root`. A `target` is a package's absolute path in the image."""

    def __init__(self, root: Path, node_modules: str, global_node_modules: str, workspace: str) -> None:
        self._root = root
        self._node_modules = node_modules
        self._global_node_modules = global_node_modules
        self._workspace = workspace

    def locate(self, target: str) -> Path:
        """Return where `target` is under the root. Raise `ValueError` unless it is inside a node_modules folder."""
        allowed = (f"{self._node_modules}/", f"{self._global_node_modules}/")
        in_project = target.startswith(f"{self._workspace}/") and "/node_modules/" in target
        if posixpath.normpath(target) != target or not (in_project or target.startswith(allowed)):
            raise ValueError(f"{target!r} is not a path inside node_modules")
        return self._root / target[1:]

    def install(self, tarball: str, target: str) -> None:
        """Unpack a package, and link its commands in the `.bin` of the nearest node_modules, or in /usr/local/bin."""
        folder = self.locate(target)
        unpack(tarball, folder)
        nearest = target.rpartition("/node_modules/")[0] + "/node_modules"
        programs = "usr/local/bin" if nearest == self._global_node_modules else f"{nearest[1:]}/.bin"
        for name, file in commands(folder).items():
            link(file, self._root / programs / name)


@contextmanager
def installing(name: str) -> Iterator[None]:
    """Turn the errors that a damaged package can cause into a message that names the package, and exit."""
    try:
        yield
    except (OSError, ValueError, TypeError, AttributeError, EOFError, tarfile.TarError) as error:
        sys.exit(f"envbuild: cannot install the npm package {name}: {error}")


def main(attributes: Path, root: Path) -> None:
    """Install every package, and then make the links.

    Aliases are installed last, so that a command belongs to the package that is installed under its own name.
    """
    step = json.loads(attributes.read_bytes())
    guest = step["guest"]
    installer = NpmInstaller(root, guest["nodeModules"], guest["globalNodeModules"], guest["workspace"])
    order = []
    for package in step["packages"]:
        for target in package["targets"]:
            is_alias = not target.endswith(f"/{package['name']}")
            order.append((is_alias, target, package["name"], package["tarball"]))
    for _, target, name, tarball in sorted(order):
        with installing(name):
            installer.install(tarball, target)
    # The deepest links come first, so that no link is made through another.
    for target, destination in sorted(step["links"].items(), reverse=True):
        with installing(target):
            path = installer.locate(target)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.parent.name == ".bin":  # A member's command takes the place of a package's.
                path.unlink(missing_ok=True)
            path.symlink_to(destination)


main(Path(sys.argv[1]), Path(sys.argv[2]))
