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
    CondaEcosystem(),
    ModelsEcosystem(),
    FlakesEcosystem(),
)

ECOSYSTEMS: dict[str, Ecosystem[Any, Any]] = {ecosystem.name: ecosystem for ecosystem in (_BASE_SYSTEM, *_ON_TOP)}
"""Every ecosystem by its name, in the order in which a spec's tables are read and written."""

RESOLVING_ORDER: tuple[Ecosystem[Any, Any], ...] = (*_ON_TOP, _BASE_SYSTEM)
"""An ecosystem can need packages from those that follow it here, so the base system is last."""
