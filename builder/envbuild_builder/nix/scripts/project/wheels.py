"""Installs a wheel into the project's virtual environment, with the records that pip and uv expect to find."""

import csv
import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress

SCRIPT = """#!{python}
import sys
from {module} import {top}
if __name__ == "__main__":
    sys.exit({function}())
"""
ENTRY_POINT = re.compile(r"([^=/]+?)\s*=\s*([\w.]+)\s*:\s*([\w.]+)\s*(?:\[.*\])?")


class WheelError(Exception):
    """A backend made a wheel that cannot be installed."""


def install_wheel(path: str, venv: str, python: str, source: str, is_editable: bool) -> tuple[str, str]:
    """Install the wheel of the package in the folder `source`, and return its name and version.

    `python` is the major and minor version of the environment's Python. Any installed copy of the package is removed.
    """
    try:
        with zipfile.ZipFile(path) as wheel:
            return WheelInstaller(wheel, venv, python).install(source, is_editable)
    except (zipfile.BadZipFile, csv.Error, UnicodeError) as error:
        raise WheelError(f"its wheel is damaged: {error}") from None


class WheelInstaller:
    """The state of installing one wheel."""

    def __init__(self, wheel: zipfile.ZipFile, venv: str, python: str) -> None:
        self._wheel, self._venv, self._interpreter = wheel, venv, f"{venv}/bin/python"
        self._site = f"{venv}/lib/python{python}/site-packages"
        found = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(found) != 1:
            raise WheelError("its wheel does not have exactly one METADATA")
        self._info = os.path.dirname(found[0])
        self._name, self._version = self._field("Name"), self._field("Version")
        self._scheme = {"purelib": self._site, "platlib": self._site, "scripts": f"{venv}/bin", "data": venv}
        self._scheme["headers"] = f"{venv}/include/site/python{python}/{self._name}"
        self._rows: dict[str, tuple[str, int | str]] = {}
        """The hash and the size of each file that was written, by its path as RECORD has it."""

    def install(self, source: str, is_editable: bool) -> tuple[str, str]:
        """Write the wheel's files, its commands and its records, and return its name and version."""
        record = f"{self._info}/RECORD"
        members = [each for each in self._wheel.infolist() if not each.is_dir() and each.filename != record]
        targets = [self._target(member.filename) for member in members]
        hashes = {row[0]: row[1] for row in csv.reader(self._text("RECORD").splitlines()) if len(row) > 1}
        self._uninstall()
        for member, target in zip(members, targets, strict=True):
            data, digest = self._wheel.read(member), hashes.get(member.filename, "")
            is_script = os.path.dirname(target) == self._scheme["scripts"]
            if is_script and data.startswith(b"#!python"):
                data, digest = b"#!%s\n%s" % (self._interpreter.encode(), data.partition(b"\n")[2]), ""
            self._write(target, data, digest, is_executable=is_script or bool(member.external_attr >> 16 & 0o100))
        for command, module, function in self._entry_points():
            top = function.partition(".")[0]
            script = SCRIPT.format(python=self._interpreter, module=module, top=top, function=function)
            self._write(f"{self._scheme['scripts']}/{command}", script.encode(), is_executable=True)
        origin = {"url": file_url(source), "dir_info": {"editable": is_editable}}
        self._write(f"{self._site}/{self._info}/direct_url.json", json.dumps(origin).encode())
        self._write(f"{self._site}/{self._info}/INSTALLER", b"envbuild\n")
        self._rows[record] = ("", "")
        with open(f"{self._site}/{record}", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows((path, *rest) for path, rest in self._rows.items())
        return self._name, self._version

    def _text(self, name: str) -> str:
        """Return the text of a file in the wheel's .dist-info, which is empty if there is none."""
        try:
            return self._wheel.read(f"{self._info}/{name}").decode()
        except KeyError:
            return ""

    def _field(self, name: str) -> str:
        if match := re.search(rf"(?mi)^{name}:[ \t]*([\w.+!-]+)\s*$", self._text("METADATA")):
            return match[1]
        raise WheelError(f"its metadata has no valid {name}")

    def _target(self, member: str) -> str:
        """Return the path at which a member of the wheel is installed."""
        if member.startswith("/") or ".." in member.split("/"):
            raise WheelError(f"its file {member!r} would land outside the virtual environment")
        top, _, rest = member.partition("/")
        if top != self._info.removesuffix(".dist-info") + ".data":
            return f"{self._site}/{member}"
        kind, _, rest = rest.partition("/")
        if kind not in self._scheme:
            raise WheelError(f"its file {member!r} is of an unknown kind")
        return f"{self._scheme[kind]}/{rest}"

    def _entry_points(self) -> Iterator[tuple[str, ...]]:
        """Yield the name, the module and the function of each command."""
        section = ""
        for line in map(str.strip, self._text("entry_points.txt").splitlines()):
            if line.startswith("["):
                section = line.strip("[] ")
            elif line and line[0] not in "#;" and section in ("console_scripts", "gui_scripts"):
                if not (match := ENTRY_POINT.fullmatch(line)):
                    raise WheelError(f"its command {line!r} is not of the form `name = module:function`")
                yield match.groups()

    def _write(self, target: str, data: bytes, digest: str = "", *, is_executable: bool = False) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(target)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT, 0o755 if is_executable else 0o644), "wb") as file:
            file.write(data)
        self._rows[os.path.relpath(target, self._site)] = (digest, len(data))

    def _uninstall(self) -> None:
        """Remove the copy that an earlier run installed, or that the image has."""
        for entry in os.listdir(self._site):
            if not entry.endswith(".dist-info") or normal_name(entry.partition("-")[0]) != normal_name(self._name):
                continue
            with open(f"{self._site}/{entry}/RECORD", encoding="utf-8", newline="") as file:
                paths = [os.path.normpath(os.path.join(self._site, row[0])) for row in csv.reader(file) if row]
            paths = [path for path in paths if path.startswith(f"{self._venv}/")]
            folders = {os.path.dirname(path) for path in paths if path.startswith(f"{self._site}/")} - {self._site}
            # A folder that kept only its bytecode would still be imported, as an empty namespace package.
            for cache in filter(os.path.isdir, [f"{folder}/__pycache__" for folder in folders]):
                paths += [f"{cache}/{name}" for name in os.listdir(cache)]
                folders.add(cache)
            for path in paths:
                with suppress(FileNotFoundError):
                    os.unlink(path)
            for folder in folders:
                with suppress(OSError):
                    os.removedirs(folder)


def normal_name(name: str) -> str:
    """Return a package's name without the differences of case and punctuation that do not count."""
    return re.sub(r"[-_.]+", "-", name).lower()


def file_url(path: str) -> str:
    """Return the `file:` URL of an absolute path."""
    return "file://" + re.sub(rb"[^\w./~-]", lambda match: b"%%%02X" % ord(match[0]), os.fsencode(path)).decode()
