"""Deciding which Python the virtual environment is made from: Debian's, or that of the conda environment.

conda's is taken whenever the conda environment has one that `python.version` allows, so that an image has one Python
for both kinds of package. Its exact version is known only once the conda packages are chosen.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from envbuild_builder.ecosystems.conda.entries import CondaSection
from envbuild_builder.ecosystems.conda.wanted import CondaOptions
from envbuild_builder.ecosystems.entries import LockSection
from envbuild_builder.spec.model import Spec
from envbuild_builder.spec.releases import Release
from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.guest_layout import CONDA, VENV


class Interpreter(NamedTuple):
    """The Python of the virtual environment."""

    release: Release
    """The image's Debian release, with this Python's version in place of its own."""
    conda: CondaSection | None = None
    """The conda environment that this Python belongs to, or None for Debian's Python."""
    shares_packages: bool = False
    """Whether the two environments see each other's packages, as they do if the spec has a `[conda]` table."""
    environment_file: Path | None = None
    """The conda environment file whose pip section belongs in the virtual environment, if there is one."""
    pip_section: tuple[str, ...] = ()


def choose_interpreter(spec: Spec, version: str | None, resolved: Mapping[str, LockSection]) -> Interpreter:
    """Return the interpreter for `python.version`, given the lock's other sections."""
    conda = resolved.get("conda")
    if not (isinstance(conda, CondaSection) and conda.python and _is_version(conda.python, version)):
        return Interpreter(spec.release.with_python(version) if version else spec.release)
    release, options = spec.release.with_python(conda.python), spec.options["conda"]
    if not isinstance(options, CondaOptions):
        return Interpreter(release, conda)
    pip_section = options.environment().pip if conda.with_pip_section else ()
    return Interpreter(release, conda, True, options.source, pip_section)


def check_without_conda(spec: Spec, version: str | None, resolved: Mapping[str, LockSection]) -> None:
    """Check that Debian's Python will do for the venv, and warn if the conda environment has a second one."""
    conda, options = resolved.get("conda"), spec.options["conda"]
    artifacts = conda.artifacts if isinstance(conda, CondaSection) else ()
    other = next((f"{item.version} ({item.build})" for item in artifacts if item.name == "python"), None)
    if version and not spec.release.has_python(version):
        problem = f"{spec.path}: `python.version` needs the ordinary CPython {version}, and [conda] brings {other}"
        raise InputError(problem, hint="remove the packages that need that build, or choose Debian's Python")
    if other is None:
        return
    warning = (
        f"the image has two Pythons: `python` is Debian's {spec.release.python}, in {VENV}, which does not see the "
        f"packages of conda's {other}; run {CONDA}/bin/python for those"
    )
    if isinstance(conda, CondaSection) and conda.python:
        warning += ", or ask for the same version under [python] and [conda]"
        if isinstance(options, CondaOptions) and options.environment().pip:
            progress.warn(f"{options.source}: its pip section is left out, because the image has two Pythons")
    progress.warn(warning)


def _is_version(exact: str, asked: str | None) -> bool:
    return asked is None or f"{exact}.".startswith(f"{asked}.")
