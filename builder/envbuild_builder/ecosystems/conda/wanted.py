"""Reading which conda packages a spec asks for, in its own table and in an environment file.

A package is asked for with a match specification, such as `python=3.12` or `numpy >=2`. Only its channel is examined
here. The solver's process parses the rest, because the library that does so is slow to import.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from envbuild_builder.ecosystems.conda.entries import CHANNEL
from envbuild_builder.spec.values import one_line
from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import redact
from envbuild_core.text import printable, read_text

_OWN_CHANNEL = re.compile(rf"\A{CHANNEL}(/(noarch|linux-64))?::")
_OWN_ADDRESS = re.compile(rf"\w+://\S+/{CHANNEL}/?")
_OTHER_SOURCE = re.compile(r"[:/]|\b(channel|url|fn|subdir)\s*=|\.(conda|tar\.bz2)\Z")
# conda adds these channels by itself, so many files list them without needing anything that only they have.
_DEFAULT_CHANNELS = ("defaults", "default", "anaconda", "main")
_SELECTORS = {"sel(linux)": True, "sel(unix)": True, "sel(osx)": False, "sel(win)": False}
_KEYS = ("name", "prefix", "channels", "dependencies", "variables")


class EnvironmentFile(NamedTuple):
    """What an `environment.yml` asks for."""

    packages: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    """The entries of its pip section, which are the lines of a requirements file."""
    left_out: tuple[str, ...] = ()
    """A warning for each part of the file that envbuild does not follow."""


class CondaOptions(NamedTuple):
    """The `[conda]` table."""

    packages: tuple[str, ...] = ()
    source: Path | None = None
    """The file that `from` names."""

    def environment(self) -> EnvironmentFile:
        """Read the file that `from` names, if there is one."""
        return read_environment(self.source) if self.source else EnvironmentFile()


def match_spec(text: str) -> str:
    """Accept a match specification that asks for no other channel and no file, and return it without its channel."""
    spec = _OWN_CHANNEL.sub("", one_line(text))
    if not spec or _OTHER_SOURCE.search(spec):
        raise InputError(
            f"{_shown(text)} names another channel, platform or file, and only {CHANNEL} is used",
            hint=f'write only the name and version of a package that {CHANNEL} has, such as "numpy>=2"',
        )
    return spec


def read_environment(path: Path) -> EnvironmentFile:
    """Read an environment file as data. Raises `InputError` if it is malformed or needs another channel."""
    document = _parse(path)
    try:
        left_out = list(_check_channels(_items(document, "channels")))
        packages, pip = _dependencies(_items(document, "dependencies"))
        variables = document.get("variables") or {}
        if not isinstance(variables, dict):
            raise InputError("`variables` must be a mapping of names to values")
    except InputError as error:
        hint = error.hint or "correct the file, or list the packages under [conda] in the spec"
        raise InputError(f"{path}: {error.message}", hint=hint) from None
    if variables:
        left_out.append(f"its variables are left out: {', '.join(map(_shown, variables))}; set them under [env]")
    left_out += [f"its key {_shown(key)} is left out" for key in document if key not in _KEYS]
    return EnvironmentFile(tuple(packages), tuple(pip), tuple(left_out))


def _parse(path: Path) -> dict[str, Any]:
    """Parse the YAML. The base loader keeps every value as text, so it builds no object and `3.10` stays as it is."""
    import yaml

    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        raise InputError(f"{path}: {line} is not valid YAML: {error.problem}", hint="correct the file") from None
    except (yaml.YAMLError, RecursionError):
        problem = f"{path} is not valid YAML: it has a control character, or is nested too deeply"
        raise InputError(problem, hint="correct the file") from None
    if not isinstance(document, dict) or "dependencies" not in document:
        hint = "`from` under [conda] takes a file such as `conda env export --from-history` writes"
        raise InputError(f"{path} is not a conda environment file: it has no `dependencies`", hint=hint)
    return document


def _items(table: dict[str, Any], key: str) -> list[Any]:
    items = table.get(key) or []
    if not isinstance(items, list):
        raise InputError(f"`{key}` must be a list, with `- ` before each entry")
    return items


def _check_channels(channels: list[Any]) -> Iterator[str]:
    """Yield a warning for each of conda's default channels, and raise for any other channel but conda-forge.

    A package of the same name on conda-forge need not be the one that another channel has.
    """
    for channel in channels:
        if not isinstance(channel, str):
            raise InputError("each entry of `channels` must be a channel's name")
        if channel in _DEFAULT_CHANNELS:
            yield f"its channel `{channel}` is not used; every package comes from {CHANNEL}"
        elif channel not in (CHANNEL, "nodefaults") and not _OWN_ADDRESS.fullmatch(channel):
            raise InputError(
                f"it asks for the channel {_shown(channel)}, and only {CHANNEL} is used",
                hint=f"if {CHANNEL} has what you need, remove that channel, or replace `from` under [conda] "
                "with a list of `packages`",
            )


def _dependencies(entries: list[Any]) -> tuple[list[str], list[str]]:
    """Return the conda packages and the pip requirements among the entries of `dependencies`."""
    packages: list[str] = []
    pip: list[str] = []
    for number, entry in enumerate(entries, start=1):
        for key, value in entry.items() if isinstance(entry, dict) else [("sel(linux)", entry)]:
            if key == "pip" and all(isinstance(item, str) for item in _items(entry, key)):
                pip += filter(str.strip, value)
            elif key not in _SELECTORS or not isinstance(value, str):
                raise InputError(f"entry {number} of `dependencies` is neither a package nor a list under `pip`")
            elif _SELECTORS[key] and value:
                packages.append(match_spec(value))
            if len(packages) + len(pip) > limits.MAX_CONDA_ENTRIES:
                raise InputError(f"`dependencies` is over the limit of {limits.MAX_CONDA_ENTRIES:,} entries")
    return packages, pip


def _shown(text: str) -> str:
    """Quote a file's text for a message, without any password or token in it."""
    from envbuild_builder.ecosystems.conda.mirrors import without_token

    return f"`{printable(without_token(redact(text)))}`"
