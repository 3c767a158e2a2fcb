"""Check that the lock satisfies the requirements of a wheel that was built from a source distribution.

Usage: sdist_check.py WHEEL PYTHON NAME=VERSION…

Locking reads a source distribution without running it, so it may have missed a requirement. The pairs are the lock's
pins. The build's tools do not include `packaging`, so this uses pip's copy, and pip's wheel must be on PYTHONPATH.
PYTHON is the exact version to evaluate markers for, or is empty for the version that runs this.
"""

import re
import sys
import zipfile
from email.parser import BytesHeaderParser
from importlib import import_module

Requirement = import_module("pip._vendor.packaging.requirements").Requirement
Version = import_module("pip._vendor.packaging.version").Version
canonicalize_name = import_module("pip._vendor.packaging.utils").canonicalize_name


def check(wheel: str, python: str, pins: dict[str, str]) -> None:
    """Exit with a message unless `pins`, a version by package name, has the wheel itself and all that it requires."""
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        fields = BytesHeaderParser().parsebytes(archive.read(name))
    built = f"{fields['Name']} {fields['Version']}"
    locked = pins.get(canonicalize_name(fields["Name"]))
    if locked is None or Version(locked) != Version(fields["Version"]):
        sys.exit(f"envbuild: a source distribution built {built}, which is not the name and version that it states")
    environment = {"extra": ""}
    if python:
        environment["python_version"] = python.rpartition(".")[0]
        environment["python_full_version"] = environment["implementation_version"] = python
    unmet = []
    for requirement in map(Requirement, fields.get_all("Requires-Dist", [])):
        if requirement.marker is None or requirement.marker.evaluate(environment):
            version = pins.get(canonicalize_name(requirement.name))
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                unmet.append(f"{requirement.name}{requirement.specifier}")
    if unmet:
        sys.exit(f"envbuild: once built, {built} requires {', '.join(unmet)}. Add that to the packages, and lock again")


check(sys.argv[1], sys.argv[2], dict(pin.split("=") for pin in sys.argv[3:]))
