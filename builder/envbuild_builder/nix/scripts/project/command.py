"""Builds and installs each package that the image's record lists.

The host reads this program's standard output, which has two kinds of line: `Installed NAME VERSION from FOLDER`, with
` as a copy` after it if the package is not editable, and `warning: TEXT`. All else goes to standard error.
"""

import json
import os
import shutil
import sys
from typing import Any

from .finding import PackageFinder
from .wheels import WheelError, install_wheel

HOOK = os.path.join(os.path.dirname(__file__), "hook.py")


def main(record_path: str) -> None:
    """Install the packages in the record at `record_path`, which python_project.nix describes."""
    with open(record_path, "rb") as file:
        record = json.load(file)
    finder, absent = PackageFinder(record["workspace"]), []
    for package in record["packages"]:
        if folder := finder.find(package["name"], package["folder"]):
            install(package, folder, record)
        else:
            absent.append(package["name"] or f"the package in {package['folder']}")
    if absent:
        more = f" and {len(absent) - 5} more" if len(absent) > 5 else ""
        say(f"warning: not installed, since the workspace does not hold the source: {', '.join(absent[-5:])}{more}")


def install(package: dict[str, Any], folder: str, record: dict[str, Any]) -> None:
    """Build the package in `folder` and install it, or exit with a message."""
    what = f"{package['name'] or 'the package'} in {folder}"
    output = f"/tmp/install-project-{os.urandom(8).hex()}"
    os.mkdir(output, 0o700)
    before = scratch_folders(folder)
    try:
        if status := run_hook(package, folder, output, record["venv"]):
            sys.exit(f"error: {package['backend']} could not build {what} (exit status {status})")
        wheels = [name for name in os.listdir(output) if name.endswith(".whl")]
        if len(wheels) != 1:
            sys.exit(f"error: {package['backend']} made {len(wheels)} wheels of {what}, instead of one")
        is_editable = not os.path.exists(f"{output}/not-editable")
        name, version = install_wheel(f"{output}/{wheels[0]}", record["venv"], record["python"], folder, is_editable)
    except (WheelError, OSError) as error:
        sys.exit(f"error: cannot install {what}: {error}")
    finally:
        for leftover in (output, *(scratch_folders(folder) - before)):
            shutil.rmtree(leftover, ignore_errors=True)
    say(f"Installed {name} {version} from {folder}{'' if is_editable else ' as a copy'}")
    if not is_editable:
        say(f"warning: {package['backend']} cannot make editable installs, so {name} is installed as a copy")


def run_hook(package: dict[str, Any], folder: str, output: str, venv: str) -> int:
    """Run `hook.py` in the package's build environment, with nothing of the project's environment in reach."""
    environment = package["environment"]
    search_path = [each for each in os.environ.get("PATH", os.defpath).split(":") if each != f"{venv}/bin"]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"PATH": ":".join([f"{environment}/bin", *search_path]), "VIRTUAL_ENV": environment}
    variables |= {"PWD": folder, "PYTHONDONTWRITEBYTECODE": "1"}
    python = f"{environment}/bin/python"
    arguments = [python, "-I", "-B", "-u", HOOK, folder, output, package["backend"], *package["backend_path"]]
    child = os.posix_spawn(python, arguments, variables, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def scratch_folders(folder: str) -> set[str]:
    """Return the folders, up to two levels down, in which setuptools and pdm-backend leave a copy of the metadata.

    The installed package does not use them.
    """
    found = set()
    for place, folders, _ in os.walk(folder):
        found |= {f"{place}/{name}" for name in folders if name.endswith(".egg-info") or name == ".pdm-build"}
        if place != folder:
            folders.clear()
    return found


def say(line: str) -> None:
    """Write a line to standard output, in step with what the backends write to standard error."""
    os.write(1, os.fsencode(line) + b"\n")
