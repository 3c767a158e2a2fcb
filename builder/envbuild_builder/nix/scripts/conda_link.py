"""Move the files of an unpacked conda package into an environment, which conda calls linking the package.

A package is built in a folder with a long placeholder for a name, and lists the files in which that name must be
replaced by the environment's, which is called the prefix. A `noarch: python` package suits every version of Python, so
its files are also moved to that version's folders, and its commands are generated.
"""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

DEFAULT_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
ENTRY_POINT = re.compile(r"\s*([^\s/=]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)\s*(?:\[.*\]\s*)?")
LAUNCHER = """#!{python}
import sys

from {module} import {imported}

if __name__ == "__main__":
    sys.exit({function}())
"""


class UnpackedPackage:
    """A package whose archive has been unpacked into `folder`. `locked` is its entry in conda.nix."""

    def __init__(self, folder: Path, locked: dict[str, Any]) -> None:
        self.folder, self.locked = folder, locked
        self.index: dict[str, Any] = json.loads((folder / "info/index.json").read_bytes())
        self.name: str = locked["name"]
        self.relocated: set[Path] = set()
        """The installed files whose content was changed."""
        if self.index["name"].lower() != self.name:
            raise ValueError(f"it calls itself {self.index['name']!r}")

    def link(self, prefix: Path, site_packages: str | None) -> list[Path]:
        """Install the package's files and return their paths. `site_packages` is None if there is no Python."""
        moved = {}
        if self.index.get("noarch") == "python":
            if site_packages is None:
                raise ValueError("it needs Python, so add `python` to the packages under [conda]")
            moved = {"site-packages": site_packages, "python-scripts": "bin"}
        installed = []
        for entry in self._entries():
            if entry["_path"].startswith(tuple(self.locked["left_out"])):
                continue
            first, slash, rest = entry["_path"].partition("/")
            target = _place(prefix, moved.get(first, first) + slash + rest)
            if entry.get("path_type") == "directory":
                target.mkdir(exist_ok=True)
            else:
                self._link_file(entry, target, prefix)
                installed.append(target)
        return installed + (self._make_commands(prefix) if moved else [])

    def _entries(self) -> list[dict[str, Any]]:
        """Return the entries of `paths.json`, or make them from the two lists that older packages have instead."""
        info = self.folder / "info"
        if (info / "paths.json").exists():
            return list(json.loads((info / "paths.json").read_bytes())["paths"])
        entries = {path: {"_path": path} for path in (info / "files").read_text().splitlines() if path}
        if (info / "has_prefix").exists():
            for words in filter(None, map(shlex.split, (info / "has_prefix").read_text().splitlines())):
                placeholder, mode, path = words if len(words) == 3 else (DEFAULT_PLACEHOLDER, "text", words[0])
                entries[path] |= {"prefix_placeholder": placeholder, "file_mode": mode}
        return list(entries.values())

    def _link_file(self, entry: dict[str, Any], target: Path, prefix: Path) -> None:
        source = _inside(self.folder, entry["_path"])
        if source.is_symlink():
            source.replace(target)
            return
        mode = 0o755 if source.stat().st_mode & 0o100 else 0o644
        if placeholder := entry.get("prefix_placeholder"):
            data, old, new = source.read_bytes(), placeholder.encode(), bytes(prefix)
            is_binary = entry.get("file_mode") == "binary"
            source.unlink()  # It may be a hard link to a file that must stay as it is.
            source.write_bytes(_replace_in_binary(data, old, new) if is_binary else data.replace(old, new))
            self.relocated.add(target)
        source.chmod(mode)
        source.replace(target)

    def _make_commands(self, prefix: Path) -> list[Path]:
        """Write a launcher for each entry point of a `noarch: python` package."""
        file = self.folder / "info/link.json"
        noarch = json.loads(file.read_bytes()).get("noarch", {}) if file.exists() else {}
        commands = []
        for text in noarch.get("entry_points") or []:
            if not (match := ENTRY_POINT.fullmatch(text)):
                raise ValueError(f"its entry point {text!r} is not valid")
            name, module, function = match.groups()
            command, python = _place(prefix, f"bin/{name}"), prefix / "bin/python"
            command.unlink(missing_ok=True)
            imported = function.partition(".")[0]
            command.write_text(LAUNCHER.format(python=python, module=module, imported=imported, function=function))
            command.chmod(0o755)
            commands.append(command)
        return commands


def _inside(top: Path, relative: str) -> Path:
    """Return the path `relative` under `top`, with the links among its folders followed. It must not lead out."""
    path = top / relative
    real = Path(os.path.realpath(path.parent), path.name)
    if path.name == ".." or not real.parent.is_relative_to(top):
        raise ValueError(f"its file {relative!r} is outside the environment")
    return real


def _place(prefix: Path, relative: str) -> Path:
    """Return where a file goes in the environment, after making its folder."""
    path = _inside(prefix, relative)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _replace_in_binary(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace `old` in each C string that holds it, and pad the string with NULs so that nothing else moves."""
    if len(new) > len(old):
        raise ValueError("its placeholder is shorter than the environment's path")
    strings = re.compile(re.escape(old) + rb"[^\0]*")
    return strings.sub(lambda match: match[0].replace(old, new).ljust(len(match[0]), b"\0"), data)
