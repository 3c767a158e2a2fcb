"""Install a wheel into /opt/venv under ROOT, with PyPA's installer. None of the wheel's code runs.

Usage: install_wheel.py WHEEL ROOT
"""

import os
import sys
from importlib import import_module

installer = import_module("installer")
sources, destinations = import_module("installer.sources"), import_module("installer.destinations")

VENV = "/opt/venv"
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


def install(wheel: str, root: str) -> None:
    with sources.WheelFile.open(wheel) as source:
        for (path, _, _), _, _ in source.get_contents():
            if path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"its file {path!r} would land outside the venv")
        packages = f"{VENV}/lib/{PYTHON}/site-packages"
        scheme = {
            "purelib": packages,
            "platlib": packages,
            "headers": f"{VENV}/include/site/{PYTHON}/{source.distribution}",
            "scripts": f"{VENV}/bin",
            "data": VENV,
        }
        target = destinations.SchemeDictionaryDestination(scheme, f"{VENV}/bin/python", "posix", destdir=root)
        installer.install(source, target, {"INSTALLER": b"envbuild\n"})


try:
    install(sys.argv[1], os.path.abspath(sys.argv[2]))
except Exception as error:  # the installer reports a damaged wheel with many types
    sys.exit(f"envbuild: cannot install {os.path.basename(sys.argv[1])}: {error or type(error).__name__}")
