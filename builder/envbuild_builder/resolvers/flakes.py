"""Nix packages: flake references, pinned by revision and hash."""

from envbuild_builder.resolvers import Inputs
from envbuild_builder.spec import Spec


def inputs(spec: Spec) -> Inputs | None:
    return Inputs(sorted(spec.nix.packages)) if spec.nix.packages else None
