"""Patterns as `.gitignore` has them.

A guest may write them, so matching must not backtrack as the usual translation to one regular expression does.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from envbuild_core import limits
from envbuild_runtime.workspace import paths

_TOKEN = re.compile(r"\*+|\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(?P<named>[a-z]+):\]|\\?(?P<low>.)(?:-\\?(?P<high>.))?", re.DOTALL)
_NAMED = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_NOTHING = "(?!)"
_LONGEST_PATTERN = 1024


@dataclass(frozen=True)
class _Rule:
    names: tuple[str | None, ...]
    """A regular expression for each name; None stands for `**`."""
    negated: bool
    folders_only: bool


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._rules = [rule for line in lines if (rule := _parse(line))]
        self._any_name = re.compile("|".join(rule.names[-1] or "" for rule in self._rules) or _NOTHING, re.DOTALL)
        self._compiled: dict[str, re.Pattern[str]] = {}

    @classmethod
    def from_bytes(cls, data: bytes) -> "Patterns":
        return cls(lines_of(data))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """What the last pattern that matches `path` itself says; None when none does."""
        names = path.split("/")
        if self._any_name.fullmatch(names[-1]):
            for rule in reversed(self._rules):
                if (is_folder or not rule.folders_only) and self._matches(rule, names):
                    return not rule.negated
        return None

    def may_match_below(self, folder: str) -> bool:
        """Whether some pattern could match a path inside `folder`."""
        names = folder.split("/")
        return any(self._leads_through(rule, names) for rule in self._rules if not rule.negated)

    def _leads_through(self, rule: _Rule, names: list[str]) -> bool:
        for wanted, name in zip(rule.names, names, strict=False):
            if wanted is None:
                return True
            if not self._is(wanted, name):
                return False
        return len(rule.names) > len(names)

    def _matches(self, rule: _Rule, names: list[str]) -> bool:
        if not self._is(rule.names[-1] or "", names[-1]):
            return False
        reached = {0}
        for wanted in rule.names:
            if wanted is None:
                reached = set(range(min(reached), len(names)))
            else:
                reached = {at + 1 for at in reached if at < len(names) and self._is(wanted, names[at])}
            if not reached:
                return False
        return len(names) in reached

    def _is(self, expression: str, name: str) -> bool:
        if expression not in self._compiled:
            self._compiled[expression] = re.compile(expression, re.DOTALL)
        return self._compiled[expression].fullmatch(name) is not None


@dataclass(frozen=True)
class IgnoreRules:
    files: dict[str, Patterns] = field(default_factory=dict)
    """Each folder's `.gitignore`."""
    tops: dict[str, list[tuple[str, Patterns]]] = field(default_factory=dict)
    """Where a repository starts: its rules from elsewhere, strongest first, each with its own path to that folder."""

    def ignores(self, path: str, is_folder: bool) -> bool:
        """Whether git ignores `path`, given that it does not ignore the folder that holds it."""
        for seen_as, patterns in self._applying_to(path):
            if (verdict := patterns.verdict(seen_as, is_folder)) is not None:
                return verdict
        return False

    def _applying_to(self, path: str) -> Iterator[tuple[str, Patterns]]:
        for folder in paths.parents(path):
            if folder in self.files:
                yield paths.below(folder, path), self.files[folder]
            if folder in self.tops:
                for prefix, patterns in self.tops[folder]:
                    yield paths.join(prefix, paths.below(folder, path)), patterns
                return


class Ignoring:
    """Says whether a path is ignored, by itself or through a folder that holds it. It remembers each folder."""

    def __init__(self, rules: IgnoreRules) -> None:
        self._rules = rules
        self._folders: dict[str, bool] = {}

    def covers(self, path: str, is_folder: bool) -> bool:
        if is_folder and path in self._folders:
            return self._folders[path]
        folder = paths.split(path)[0]
        inherits = bool(folder) and folder not in self._rules.tops
        verdict = (inherits and self.covers(folder, True)) or self._rules.ignores(path, is_folder)
        if is_folder:
            if len(self._folders) > limits.MAX_CHANGED_FILES:
                self._folders.clear()
            self._folders[path] = verdict
        return verdict


def lines_of(data: bytes) -> list[str]:
    return os.fsdecode(data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).split("\n")


def _parse(line: str) -> _Rule | None:
    text = line.rstrip(" ")
    if text != line and (len(text) - len(text.rstrip("\\"))) % 2:
        text += " "
    negated, folders_only = text.startswith("!"), text.endswith("/")
    text = text.removeprefix("!").removesuffix("/")
    if not text or line.startswith("#") or len(text) > _LONGEST_PATTERN:
        return None
    parts = text.removeprefix("/").split("/") if "/" in text else ["**", text]
    names = [None if len(part) > 1 and not part.strip("*") else _translate(part) for part in parts]
    return _Rule((*names, ".*") if names[-1] is None else tuple(names), negated, folders_only)


def _translate(glob: str) -> str:
    pieces = [""]
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            pieces.append("")
        elif token in ("[", "\\"):
            return _NOTHING
        else:
            pieces[-1] += "." if token == "?" else _bracket(token) if token[0] == "[" else re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    return pieces[0] + "".join(f"(?>.*?{piece})" for piece in pieces[1:-1]) + ".*" + pieces[-1]


def _bracket(token: str) -> str:
    negated = token[1] in "!^"
    members = ""
    for member in _MEMBER.finditer(token[1 + negated : -1]):
        if member["named"]:
            members += _NAMED.get(member["named"], "")
        else:
            members += f"\\U{ord(member['low']):08x}-\\U{ord(max(member['low'], member['high'] or '')):08x}"
    return f"[{'^' * negated}{members}]" if members else _NOTHING
