"""The spec's Nix packages, realised from their locked flakes."""

from collections.abc import Mapping
from dataclasses import dataclass

from envbuild_builder.build_nix import Nix
from envbuild_builder.lock import Lock
from envbuild_builder.spec import Spec


@dataclass(frozen=True)
class Packages:
    outputs: Mapping[str, list[str]]
    from_cache: bool


def realise_packages(nix: Nix, spec: Spec, lock: Lock, *, trust_cache: bool) -> Packages:
    return Packages({}, False)
