"""Unpack the source distribution at /run/archive, and have its build backend (PEP 517) write a wheel to /run/wheel.

Usage: sdist_build.py SUBDIRECTORY PYTHON

sdist.sh runs this inside a root that is thrown away afterwards, since the backend runs the package's own code. Debian's
Python runs this file, and then hands over to PYTHON, that of the virtual environment, which may be unable to read TOML.
"""

import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

ARCHIVE = Path("/run/archive")
SOURCE = Path("/tmp/source")


def unpack() -> Path:
    """Extract the archive, and return the top folder of its source tree.

    Every file gets the same time, so that make finds generated files up to date and a zip file can hold them.
    """
    SOURCE.mkdir()
    with ARCHIVE.open("rb") as file:
        zipped = file.read(4) == b"PK\3\4"
    if zipped:
        with zipfile.ZipFile(ARCHIVE) as archive:
            for member in archive.infolist():
                executable = member.is_dir() or (member.external_attr >> 16) & 0o100
                os.chmod(archive.extract(member, SOURCE), 0o755 if executable else 0o644)
    else:
        with tarfile.open(ARCHIVE) as stream:
            # No member needs filtering, because the whole root is thrown away.
            stream.extraction_filter = lambda member, _: member
            stream.extractall(SOURCE)
    epoch = os.environ["SOURCE_DATE_EPOCH"]
    subprocess.run(["find", SOURCE, "-exec", "touch", "-h", "-d", f"@{epoch}", "{}", "+"], check=True)
    entries = list(SOURCE.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else SOURCE


def build(project: Path, python: str) -> None:
    """Call `build_wheel` of the backend that the project names, or of setuptools if it names none."""
    os.chdir(project)
    settings = Path("pyproject.toml")
    system = tomllib.loads(settings.read_text("utf-8-sig")).get("build-system", {}) if settings.exists() else {}
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    os.execv(python, [python, "/run/backend.py", backend, *map(os.path.abspath, system.get("backend-path", []))])


if __name__ == "__main__":
    build(unpack() / sys.argv[1], sys.argv[2])
