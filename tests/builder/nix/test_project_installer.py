"""The guest's `install-project`, run on this host with a backend of the test's own and empty virtual environments."""

import json
import subprocess
import sys
import venv
from importlib.metadata import distributions
from pathlib import Path

import pytest
from support.samples.images import write_tree
from support.samples.packages import wheel

import envbuild_builder
from envbuild_runtime.drift.project import InstalledProject

SCRIPTS = Path(envbuild_builder.__file__).with_name("nix") / "scripts"
PYTHON = "{}.{}".format(*sys.version_info)
BACKEND = """
import os, shutil

def build_editable(folder):
    print("Installed noise 1 from /backend")
    os.makedirs("src/mine.egg-info")
    shutil.copy("made.whl", folder)
"""
ASKING = "def get_requires_for_build_editable(): return ['more>=1']\ndef build_editable(_): import more"


class Guest:
    """A workspace, the project's venv and a build environment."""

    def __init__(self, folder):
        self.workspace, self.venv, self._folder = folder / "work space", folder / "venv", folder
        self.site = self.venv / f"lib/python{PYTHON}/site-packages"
        for place in (self.venv, folder / "build"):
            venv.create(place, symlinks=True)

    def add(self, place=".", name="My_Lib", version="1.0", backend=BACKEND, **options):
        """Put a package in the workspace, whose backend gives a wheel with `options`."""
        files = {"pyproject.toml": f'[project]\nname = "{name}"', "tools/backend.py": backend}
        folder = write_tree(self.workspace / place, files)
        (folder / "made.whl").write_bytes(wheel(name, version, **options)[1])

    def install(self, folder=".", status=0):
        package = {"name": "my-lib", "folder": folder, "backend": "backend", "backend_path": ["tools"]}
        record = {"workspace": str(self.workspace), "venv": str(self.venv), "python": PYTHON}
        record["packages"] = [package | {"environment": str(self._folder / "build")}]
        (path := self._folder / "record.json").write_text(json.dumps(record))
        command = [sys.executable, "-SB", "-c", f"from project.command import main; main({str(path)!r})"]
        result = subprocess.run(command, env={"PYTHONPATH": str(SCRIPTS)}, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result


@pytest.fixture
def guest(tmp_path):
    return Guest(tmp_path)


def test_a_wheel_is_installed_with_its_commands_and_replaces_the_last(guest):
    guest.add(version="0.9", script="old", files={"gone/module.py": ""})
    guest.install()
    guest.add(script="mine", files={"My_Lib-1.0.data/scripts/plain": "#!python\nimport sys; print(sys.prefix)"})
    (line,) = guest.install().stdout.splitlines()
    assert InstalledProject.parse(line) == ("My_Lib", "1.0", str(guest.workspace), True)
    assert subprocess.check_output([guest.venv / "bin/mine"], text=True) == "1.0\n"
    assert subprocess.check_output([guest.venv / "bin/plain"], text=True) == f"{guest.venv}\n"
    (found,) = distributions(path=[str(guest.site)])
    assert all(file.locate().is_file() for file in found.files)
    origin = {"url": guest.workspace.as_uri(), "dir_info": {"editable": True}}
    assert json.loads(found.read_text("direct_url.json")) == origin
    leftovers = (guest.site / "gone", guest.venv / "bin/old", guest.workspace / "src/mine.egg-info")
    assert [path for path in leftovers if path.exists()] == []


@pytest.mark.parametrize(("folder", "place"), [("libs/a", "."), (".", "services/a"), ("../a", "a")])
def test_a_package_is_found_in_a_workspace_above_or_below_the_spec(guest, folder, place):
    guest.add("a-first", name="other")
    guest.add(place)
    assert InstalledProject.parse(guest.install(folder).stdout.strip()).folder == str(guest.workspace / place)


def test_another_project_is_not_built(guest):
    guest.add(name="other", backend="raise SystemExit(1)")
    assert guest.install().stdout == "warning: not installed, since the workspace does not hold the source: my-lib\n"


def test_a_backend_without_editable_wheels_gives_a_copy(guest):
    guest.add(backend=BACKEND.replace("build_editable", "build_wheel"))
    installed, warning = guest.install().stdout.splitlines()
    assert not InstalledProject.parse(installed).is_editable
    assert warning == "warning: backend cannot make editable installs, so My_Lib is installed as a copy"


@pytest.mark.parametrize(
    ("options", "messages"),
    [
        (
            {"backend": ASKING},
            ["No module named 'more'", "also asks for more>=1", "error: backend could not build my-lib in"],
        ),
        ({"backend": "def build_editable(_): pass"}, ["made 0 wheels"]),
        ({"files": {"../outside": ""}}, ["'../outside' would land outside"]),
        ({"script": "../outside"}, ["is not of the form"]),
    ],
)
def test_a_failure_names_its_cause(guest, options, messages):
    guest.add(**options)
    error = guest.install(status=1).stderr
    assert [message for message in messages if message not in error] == []
