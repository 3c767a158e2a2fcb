"""Running the install scripts of the packages that the spec allows, wherever their manager has put them."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

STAGES = ("preinstall", "install", "postinstall")
ADVICE = "Scripts run with no network, so add any package that they need to build_packages under [debian]"


def run_install_scripts(module_folders: Iterable[Path], allowed: set[tuple[str, str]]) -> None:
    """Run the scripts of each installed package whose name and version are `allowed`, dependencies first."""
    found = {}
    for modules in module_folders:
        for folder in installed(modules):
            manifest = read_manifest(folder)
            if (manifest.get("name"), manifest.get("version")) in allowed:
                found[folder] = manifest
    ordered: dict[Path, None] = {}
    seen: set[Path] = set()

    def visit(folder: Path) -> None:
        if folder not in seen:
            seen.add(folder)
            manifest = found.get(folder) or read_manifest(folder)
            for dependency in dependencies(folder, manifest):
                visit(dependency)
            ordered[folder] = None

    for folder in sorted(found):
        visit(folder)
    for folder in filter(found.__contains__, ordered):
        run_package(folder, found[folder])


def installed(modules: Path) -> Iterator[Path]:
    """Yield the real folder of each package under a node_modules. Links lead to such folders, so none is followed."""
    for entry in sorted(modules.glob("*")):
        if entry.is_symlink() or not entry.is_dir():
            continue
        if entry.name.startswith((".", "@")) or entry.name == "node_modules":
            yield from installed(entry)
        else:
            yield entry
            yield from installed(entry / "node_modules")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return a folder's package.json, or nothing if it has no valid one."""
    try:
        return dict(json.loads((folder / "package.json").read_text("utf-8-sig", errors="replace")))
    except (OSError, ValueError, TypeError):
        return {}


def dependencies(folder: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Yield the real folder of each dependency of a package, as Node finds it."""
    for name in sorted({*(manifest.get("dependencies") or ()), *(manifest.get("optionalDependencies") or ())}):
        places = (parent / "node_modules" / name for parent in (folder, *folder.parents))
        if place := next((each for each in places if each.is_dir()), None):
            yield place.resolve()


def run_package(folder: Path, manifest: dict[str, Any]) -> None:
    """Run a package's scripts through npm, which gives them the variables and the node-gyp that they expect."""
    if not (npm := shutil.which("npm")):
        sys.exit("envbuild: allow_scripts needs npm, which the registry did not have")
    scripts = manifest.get("scripts") or {}
    options = ["--offline", "--no-update-notifier", "--ignore-scripts", f"--prefix={folder}"]
    commands = [[npm, "run", *options, stage] for stage in STAGES if scripts.get(stage)]
    compiles = (folder / "binding.gyp").exists() and manifest.get("gypfile") is not False
    if compiles and not scripts.get("preinstall") and not scripts.get("install"):
        node_gyp = Path(npm).resolve().parents[1] / "node_modules/node-gyp/bin/node-gyp.js"
        commands.insert(0, ["node", str(node_gyp), "rebuild"])
    for command in commands:
        if subprocess.run(command, cwd=folder, env=os.environ, check=False).returncode:
            sys.exit(f"envbuild: the install script of {manifest['name']}, which allow_scripts names, failed. {ADVICE}")
