"""The key of cached scans changes with all the code that can change their result."""

import ast
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import envbuild_attest
import envbuild_core
from envbuild_attest.scan.inventory import cache_key, cache_key_sources

PACKAGES = [Path(package.__file__).parent for package in (envbuild_attest, envbuild_core)]


def imported_modules(source):
    """Yield the name of each of envbuild's modules that a source file imports, in functions too."""
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("envbuild"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("envbuild"):
            is_package = find_spec(node.module).submodule_search_locations is not None
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if is_package and find_spec(submodule) else node.module


def test_the_key_covers_every_module_that_the_scanner_imports():
    covered = cache_key_sources()
    imported = {name for source in covered if PACKAGES[0] in source.parents for name in imported_modules(source)}
    assert "envbuild_core.limits" in imported
    imported.remove("envbuild_core")  # It holds only the version, which admission's cache adds to every key.
    missing = {name for name in imported if Path(find_spec(name).origin) not in covered}
    assert not missing, "move this code under scan/, or add it to _CORE_SOURCES in scan/inventory.py"


@pytest.mark.parametrize(
    ("edited", "changes"),
    [
        ("envbuild_attest/scan/models/denylist.py", True),
        ("envbuild_attest/sbom/compare.py", True),
        ("envbuild_core/limits.py", True),
        ("envbuild_core/guest_layout.py", True),
        ("envbuild_core/platform.py", True),
        ("envbuild_attest/advisories/versions.py", False),
    ],
)
def test_an_edit_changes_the_key_only_if_it_could_change_a_result(tmp_path, edited, changes):
    for package in PACKAGES:
        shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / edited).write_text((tmp_path / edited).read_text() + "# edited\n")
    script = "from envbuild_attest.scan.inventory import cache_key; print(cache_key())"
    key = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()
    assert (key != cache_key()) == changes
