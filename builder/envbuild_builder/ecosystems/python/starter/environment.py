"""What a project's conda environment file already gives its Python code: an interpreter, and packages."""

import re
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envbuild_builder.ecosystems.conda.starter import find_environment_file
from envbuild_builder.ecosystems.conda.wanted import read_environment
from envbuild_core.errors import InputError

_NAME = re.compile(r"\s*([A-Za-z0-9_][\w.-]*)\s*(.*)", re.DOTALL)
_BARE_VERSION = re.compile(r"=?\s*(\d+(?:\.\d+)*)(?:\.?\*)?|==\s*(\d+\.\d+)")


class CondaOffer(NamedTuple):
    """The environment file that `[conda]` will take. It is empty if there is none that can be read."""

    file: str = ""
    names: frozenset[str] = frozenset()
    """The packages that it asks for, from conda-forge or from pip."""
    python: str | None = None
    """The versions of Python that it asks for, in conda's notation. That is empty for any, and None for no Python."""

    def allows(self, version: str) -> bool:
        """Return whether the file allows a version of Python. A range that cannot be understood allows any."""
        # A build string may follow the version, after a space or an equals sign.
        text = re.sub(r"(?<=[\d*])[ =]+[\w*][^,|]*\Z", "", self.python or "")
        try:
            return any(version in _specifiers(alternative) for alternative in text.split("|"))
        except InvalidSpecifier:
            return True


def read_offer(folder: Path) -> CondaOffer:
    """Return what the project's environment file offers. The proposal for `[conda]` reports any fault in that file."""
    file = find_environment_file(folder)
    if file is None:
        return CondaOffer()
    try:
        environment = read_environment(folder / file)
    except InputError:
        return CondaOffer()
    versions = {match[1]: match[2] for match in map(_NAME.fullmatch, environment.packages) if match}
    from_pip = [match[1] for match in map(_NAME.fullmatch, environment.pip) if match]
    python = versions.get("python", "" if environment.pip else None)
    return CondaOffer(file, frozenset(map(canonicalize_name, [*versions, *from_pip])), python)


def _specifiers(text: str) -> SpecifierSet:
    """Translate a range of conda's, in which `=3.12` and `3.12` stand for every 3.12.x."""
    parts = (part.strip() for part in text.split(","))
    return SpecifierSet(
        ",".join(f"=={bare[1] or bare[2]}.*" if (bare := _BARE_VERSION.fullmatch(part)) else part for part in parts)
    )
