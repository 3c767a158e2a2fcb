"""The packages that verify an image can be loaded without any code that signs or downloads."""

import subprocess
import sys

import pytest

IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys
package = importlib.import_module(sys.argv[1])
for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


@pytest.mark.parametrize("package", ["evidence", "policy", "report"])
def test_a_package_that_verifies_imports_neither_signing_nor_the_network(package):
    command = [sys.executable, "-c", IMPORT_EVERY_MODULE, f"envbuild_attest.{package}"]
    loaded = set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())
    assert any(name.startswith(f"envbuild_attest.{package}.") for name in loaded)
    assert not loaded & {"envbuild_attest.signing", "envbuild_core.net"}
