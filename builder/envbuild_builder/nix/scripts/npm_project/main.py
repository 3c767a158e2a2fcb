"""Install a JavaScript project's packages inside a root that has Node and the project's manager. This runs offline.

Usage: main.py ATTRIBUTES STORE LAYER

ATTRIBUTES is the step's JSON file, and STORE is where Nix's store is mounted. The project's manifests are in place, and
so are the packages that have targets in the lock. What belongs in the image is moved to the folder LAYER.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from envbuild_builder.nix.scripts.npm_project.lifecycle import run_install_scripts
from envbuild_builder.nix.scripts.npm_project.links import add_command, link_from_top
from envbuild_builder.nix.scripts.npm_project.managers import MANAGERS, Installation
from envbuild_builder.nix.scripts.npm_project.registry import serving

PLUG_N_PLAY = (".pnp.cjs", ".pnp.js", ".pnp.loader.mjs", ".pnp.data.json", ".yarn/unplugged")
"""What Yarn writes instead of node_modules, beside the archives in its cache."""


def module_folders(top: Path) -> Iterator[Path]:
    """Yield each node_modules under `top` that is not inside another."""
    for parent, folders, _ in os.walk(top):
        if "node_modules" in folders:
            folders.remove("node_modules")
            yield Path(parent, "node_modules")


def keep(path: Path, layer: Path) -> None:
    """Move a file, link or folder into the layer, if it exists. The folders above it get the modes that they have."""
    if not os.path.lexists(path):
        return
    for parent in reversed(path.parents):
        copy = layer / parent.relative_to("/")
        copy.mkdir(exist_ok=True)
        copy.chmod(parent.stat().st_mode)
    path.rename(layer / path.relative_to("/"))


def main(attributes: Path, store: Path, layer: Path) -> None:
    """Have the manager install, run the allowed scripts, add the commands and links, and collect the result."""
    step = json.loads(attributes.read_bytes())
    guest, project = step["guest"], step["project"]
    folder, workspace, top = Path(project["folder"]), Path(guest["workspace"]), Path(guest["nodeModules"])
    if ".." in folder.parts or not folder.is_relative_to(workspace):
        sys.exit(f"envbuild: the lock puts the project in {folder}, which is outside {workspace}")
    folder.mkdir(parents=True, exist_ok=True)
    tools, programs = Path(guest["globalNodeModules"]), Path("/usr/local/bin")
    scripted = {(each["name"], each["version"]) for each in step["scripted"]}
    commands = [programs / name for name in ("npm", "npx") if (programs / name).is_symlink()]
    extras: list[Path] = []
    if project["manager"] != "npm":
        tarballs = {each["path"]: store / Path(each["tarball"]).name for each in step["offered"]}
        with serving(tarballs, placeholders=project["manager"] == "yarn-classic") as registry:
            installation = Installation(folder, Path(guest["home"]), tools, project["version"], registry, scripted)
            manager = MANAGERS[project["manager"]](installation)
            for name, command in manager.commands().items():
                commands.append(add_command(programs / name, command, manager.variables()))
            manager.install()
        manager.tidy()
        extras = manager.kept()
    if scripted:
        # Yarn 2 and later have run the scripts of the project's packages themselves.
        of_project = [] if project["manager"] == "yarn-berry" else list(module_folders(workspace))
        run_install_scripts([top, *of_project], scripted)
    for path in [*(folder / name for name in PLUG_N_PLAY), *extras]:
        keep(path, layer)
    link_from_top(top, folder / "node_modules", commands)
    for path in [*module_folders(workspace), top, tools, *commands]:
        keep(path, layer)
    if scripted:  # node-gyp records the number of cores in this file, which would make the image depend on the host.
        for file in layer.glob("**/build/config.gypi"):
            file.unlink()


main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
