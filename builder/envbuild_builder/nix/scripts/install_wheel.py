"""Install a wheel with PyPA's `installer`, without running any of the wheel's code.

Usage: install_wheel.py WHEEL ROOT VENV VERSION

VENV is the venv's path in the image, and ROOT is the folder that becomes the image's `/`. VERSION is the major and
minor version of the venv's Python, which need not be the one that runs this.
"""

import os
import sys
from importlib import import_module

# `installer` is one of the build's tools and not a dependency of envbuild, so mypy could not follow a plain import.
installer = import_module("installer")
sources = import_module("installer.sources")
destinations = import_module("installer.destinations")

PYTHON = f"python{sys.argv[4]}"


def install(wheel: str, root: str, venv: str) -> None:
    """Write the wheel's files and console scripts under `root`. Raise `ValueError` if a path would leave the venv."""
    with sources.WheelFile.open(wheel) as source:
        for (path, _, _), _, _ in source.get_contents():
            if path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"its file {path!r} would land outside the venv")
        packages = f"{venv}/lib/{PYTHON}/site-packages"
        scheme = {
            "purelib": packages,
            "platlib": packages,
            "headers": f"{venv}/include/site/{PYTHON}/{source.distribution}",
            "scripts": f"{venv}/bin",
            "data": venv,
        }
        target = destinations.SchemeDictionaryDestination(scheme, f"{venv}/bin/python", "posix", destdir=root)
        installer.install(source, target, {"INSTALLER": b"envbuild\n"})


try:
    install(sys.argv[1], os.path.abspath(sys.argv[2]), sys.argv[3])
except Exception as error:  # `installer` raises many types of exception for a damaged wheel
    sys.exit(f"envbuild: cannot install {os.path.basename(sys.argv[1])}: {error or type(error).__name__}")
