"""Compare a built wheel with the lock, whose resolver could only read the source and may have missed a requirement.

Usage: sdist_check.py WHEEL NAME=VERSION…, with pip's wheel on the path for its copy of `packaging`.
"""

import re
import sys
import zipfile
from email.parser import BytesHeaderParser
from importlib import import_module

Requirement = import_module("pip._vendor.packaging.requirements").Requirement
Version = import_module("pip._vendor.packaging.version").Version


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def check(wheel: str, pins: dict[str, str]) -> None:
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        fields = BytesHeaderParser().parsebytes(archive.read(name))
    built, locked = f"{fields['Name']} {fields['Version']}", pins.get(canonical(fields["Name"]))
    if locked is None or Version(locked) != Version(fields["Version"]):
        sys.exit(f"envbuild: a source distribution built {built}, which is not the name and version that it states")
    unmet = []
    for requirement in map(Requirement, fields.get_all("Requires-Dist", [])):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            version = pins.get(canonical(requirement.name))
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                unmet.append(f"{requirement.name}{requirement.specifier}")
    if unmet:
        sys.exit(f"envbuild: once built, {built} requires {', '.join(unmet)}. Add that to the packages, and lock again")


check(sys.argv[1], dict(pin.split("=") for pin in sys.argv[2:]))
