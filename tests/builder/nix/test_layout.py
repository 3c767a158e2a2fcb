"""layout.nix agrees with the Python modules that it mirrors, and the build scripts take their values from it."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import envbuild_builder
from envbuild_core import guest_layout
from envbuild_core.platform import PLATFORM

LIBRARY = Path(envbuild_builder.__file__).with_name("nix")
SCRIPTS = sorted(path for path in (LIBRARY / "scripts").iterdir() if path.is_file())


@pytest.fixture
def evaluate(peer):
    """`evaluate(expression)` runs the real Nix in the library's folder, with no store."""

    def run(expression):
        command = [peer("nix-instantiate"), "--store", "dummy://", "--eval", "--strict", "--json", "--expr", expression]
        return subprocess.run(command, cwd=LIBRARY, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def layout(evaluate):
    result = evaluate("(import ./lib.nix).layout")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_each_guest_value_is_that_of_the_python_constant(layout):
    constants = {re.sub("([A-Z])", r"_\1", name).upper(): value for name, value in layout["guest"].items()}
    assert constants == {name: getattr(guest_layout, name) for name in constants}


def test_the_platform_is_the_python_one(layout):
    assert layout["platform"] == {
        "machine": PLATFORM.machine,
        "os": PLATFORM.os,
        "nix": PLATFORM.nix,
        "multiarch": f"{PLATFORM.machine}-{PLATFORM.os}-gnu",
        "loader": f"ld-{PLATFORM.os}-{PLATFORM.machine.replace('_', '-')}.so.2",
    }


def test_package_nix_accepts_only_this_platform(evaluate):
    """package.nix cannot import layout.nix, so it has its own copy of the system's name."""
    package = '{ type = "derivation"; system = "%s"; drvPath = "d"; outputName = "out"; out.outPath = "o"; }'
    accepted = evaluate(f"import ./package.nix {package % PLATFORM.nix}")
    assert json.loads(accepted.stdout) == {"derivation": "d", "outputs": {"out": "o"}}
    refused = evaluate(f"import ./package.nix {package % 'riscv64-linux'}")
    assert f"it is built for riscv64-linux, not {PLATFORM.nix}" in refused.stderr


def test_the_scripts_use_only_names_that_the_layout_has(layout):
    """A misspelt name would otherwise show only in a build that reaches that line."""
    reference = re.compile(r"""(guest|platform)(?:"\])?\["?(\w+)"?\]""")
    used = {found for script in SCRIPTS for found in reference.findall(script.read_text())}
    assert {("guest", "venv"), ("guest", "envbuildFiles"), ("guest", "nodeModules"), ("platform", "loader")} <= used
    assert [(group, name) for group, name in used if name not in layout[group]] == []


def test_no_script_spells_out_a_value_of_the_layout(layout):
    names = ("home", "workspace", "venv", "globalNodeModules", "nixPrograms", "envbuildFiles", "systemPython", "userId")
    values = [*(layout["guest"][name] for name in names), layout["platform"]["machine"], layout["platform"]["loader"]]
    literal = re.compile("|".join(rf"{re.escape(str(value))}(?![\w*])" for value in values))
    assert [(script.name, found) for script in SCRIPTS for found in literal.findall(script.read_text())] == []


def test_the_images_time_is_the_one_that_the_runtime_expects():
    assert f"SOURCE_DATE_EPOCH={guest_layout.IMAGE_TIME} " in (LIBRARY / "scripts/prelude.sh").read_text()
