"""Unpack npm tarballs under ROOT as npm would, and link their commands. None of their code runs.

Usage: npm_install.py ATTRIBUTES ROOT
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

GLOBAL = "/usr/local/lib/node_modules"


def unpack(tarball: str, folder: Path) -> None:
    """Only plain files are kept, so no link can lead a later file astray."""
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
    """Each command's file. As in npm, neither a name nor a path can leave its folder."""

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
    """The first package to offer a command keeps it."""
    first, newline, rest = file.read_bytes().partition(b"\n")
    if first.startswith(b"#!") and first.endswith(b"\r"):
        file.write_bytes(first[:-1] + newline + rest)
    file.chmod(0o755)
    if not os.path.lexists(command):
        command.parent.mkdir(parents=True, exist_ok=True)
        command.symlink_to(os.path.relpath(file, command.parent))


def under(root: Path, target: str) -> Path:
    if posixpath.normpath(target) != target or not target.startswith(("/node_modules/", f"{GLOBAL}/")):
        raise ValueError(f"{target!r} is not the place of a package")
    return root / target[1:]


def install(tarball: str, target: str, root: Path) -> None:
    unpack(tarball, under(root, target))
    holder = target.rpartition("/node_modules/")[0] + "/node_modules"
    folder = root / ("usr/local/bin" if holder == GLOBAL else f"{holder[1:]}/.bin")
    for name, file in commands(under(root, target)).items():
        link(file, folder / name)


@contextmanager
def installing(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, AttributeError, EOFError, tarfile.TarError) as error:
        sys.exit(f"envbuild: cannot install the npm package {name}: {error}")


def main(attributes: Path, root: Path) -> None:
    """Aliases come last, so that a command belongs to the package that is installed under its own name."""
    step = json.loads(attributes.read_bytes())
    places = [(target, each["name"], each["tarball"]) for each in step["packages"] for target in each["targets"]]
    for target, name, tarball in sorted(places, key=lambda place: (not place[0].endswith(f"/{place[1]}"), place)):
        with installing(name):
            install(tarball, target, root)
    for target, destination in sorted(step["links"].items(), reverse=True):
        with installing(target):
            under(root, target).parent.mkdir(parents=True, exist_ok=True)
            under(root, target).symlink_to(destination)


main(Path(sys.argv[1]), Path(sys.argv[2]))
