"""The patterns that a user gives to `--deny-read`, `--allow-read` and `--keep`.

Each is a pattern as in `.gitignore`, relative to the workspace. A shell completes paths relative to the working
folder, so a pattern also matches the place that it names from there.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from envbuild_runtime.workspace import paths
from envbuild_runtime.workspace.gitignore import Patterns

_GUEST_FOLDER = "/workspace/"


@dataclass(frozen=True)
class Glob:
    """One pattern, with the working folder in which it was given."""

    text: str
    base: Path

    @classmethod
    def each(cls, given: "str | Iterable[str | Glob]") -> "tuple[Glob, ...]":
        """The patterns in `given`. Plain text is tied to the present working folder."""
        items = [given] if isinstance(given, str) else given
        return tuple(item if isinstance(item, Glob) else cls(os.fspath(item), Path.cwd()) for item in items)

    def lines(self, workspace: Path) -> list[str]:
        """Each reading of the pattern, as a line of a `.gitignore` at the top of `workspace`."""
        sign, text = ("!", self.text[1:]) if self.text.startswith("!") else ("", self.text)
        return [sign + line for line in (_as_pattern(text), *self._as_path(text, workspace))]

    def _as_path(self, text: str, workspace: Path) -> list[str]:
        place = self.base / os.path.expanduser(text)
        lines = []
        for real in {Path(os.path.realpath(place.parent), place.name), Path(os.path.realpath(place))}:
            if workspace in real.parents and real.name != "..":
                inside = "/" + real.relative_to(workspace).as_posix()
                if os.path.lexists(real) and (not text.endswith("/") or real.is_dir()):
                    lines.append(re.sub(r"[][*?\\ ]", r"\\\g<0>", inside))
                else:
                    lines.append(inside + ("/" if text.endswith("/") else ""))
        return lines


class Globs:
    """All the patterns of one option. It notes which of them have matched something."""

    def __init__(self, option: str, globs: Iterable[Glob], workspace: Path) -> None:
        self.option = option
        lines = [(glob.text, glob.lines(workspace)) for glob in globs]
        self._all = Patterns(line for _, readings in lines for line in readings)
        self._unused = {text: Patterns(readings) for text, readings in lines}
        self._is_empty = not lines

    @property
    def unused(self) -> list[str]:
        """The patterns that have matched nothing so far."""
        return list(self._unused)

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """What the last pattern that matches `path` itself says. None when none does."""
        verdict = None if self._is_empty else self._all.verdict(path, is_folder)
        if verdict is not None:
            unused = self._unused.items()
            self._unused = {text: each for text, each in unused if each.verdict(path, is_folder) is None}
        return verdict

    def covers(self, path: str, is_folder: bool) -> bool:
        """Whether the patterns name `path`, or a folder that holds it."""
        if self._is_empty:
            return False
        for place in (path, *paths.parents(path)[:-1]):
            if (verdict := self.verdict(place, is_folder or place != path)) is not None:
                return verdict
        return False

    def may_match_below(self, folder: str) -> bool:
        return self._all.may_match_below(folder)


def _as_pattern(text: str) -> str:
    for start in ("./", _GUEST_FOLDER):
        if text.startswith(start):
            return "/" + text.removeprefix(start)
    return "\\" + text if text.startswith("#") else text
