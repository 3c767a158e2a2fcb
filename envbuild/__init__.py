"""Reproducible, signed microVM images that boot only after they are verified.

This package is the public API, which docs/python.md describes. Start with `__init__.pyi`, which lists every public
name with the module that defines it. `_images` makes, checks and moves images, `_sandbox` runs them, and `_host` looks
after this machine's state. `cli` and `integrations` are built on the public names alone, and `display` has the
helpers that they use to show results.

Each name is imported on first use, so a program pays only for the stages that it runs. Type checkers read the stub
file, and so does this module, so that an export is declared once (the technique of Scientific Python's SPEC 1).
"""

import ast
import importlib
from pathlib import Path

from envbuild_core import __version__ as __version__


def _read_exports() -> dict[str, str]:
    """Return the module that defines each public name, according to the imports in the stub file."""
    stub = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
    return {
        alias.name: statement.module
        for statement in stub.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
        if not alias.name.startswith("_")
    }


_MODULES = _read_exports()
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
