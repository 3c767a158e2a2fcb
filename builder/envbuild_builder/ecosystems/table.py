"""The table of ecosystems. The Nix library and the scanner each have a matching table, and a test compares them."""

from typing import Any

from envbuild_builder.ecosystems.conda.ecosystem import CondaEcosystem
from envbuild_builder.ecosystems.debian.ecosystem import DebianEcosystem
from envbuild_builder.ecosystems.flakes.ecosystem import FlakesEcosystem
from envbuild_builder.ecosystems.models.ecosystem import ModelsEcosystem
from envbuild_builder.ecosystems.npm.ecosystem import NpmEcosystem
from envbuild_builder.ecosystems.protocol import Ecosystem
from envbuild_builder.ecosystems.python.ecosystem import PythonEcosystem

_BASE_SYSTEM = DebianEcosystem()
_ON_TOP: tuple[Ecosystem[Any, Any], ...] = (
    PythonEcosystem(),
    NpmEcosystem(),
    ModelsEcosystem(),
    FlakesEcosystem(),
)
_CONDA = CondaEcosystem(_ON_TOP)

ECOSYSTEMS: dict[str, Ecosystem[Any, Any]] = {each.name: each for each in (_BASE_SYSTEM, *_ON_TOP, _CONDA)}
"""Every ecosystem by its name, in the order in which a spec's tables are read and written."""

RESOLVING_ORDER: tuple[Ecosystem[Any, Any], ...] = (_CONDA, *_ON_TOP, _BASE_SYSTEM)
"""conda-forge is first because the others choose packages for its interpreters. The base system is last because the
others' choices decide what they need from it."""
