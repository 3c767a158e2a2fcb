"""What admission is asked to judge: an image's folder, and what the user meant by the reference to it."""

from dataclasses import dataclass
from pathlib import Path

from envbuild_core.image.attestations import Attestation
from envbuild_core.image.bindings import Binding


@dataclass(frozen=True)
class AskedName:
    """A store name or a registry tag, with the signed name that it stands for."""

    text: str
    binding: Binding


@dataclass(frozen=True)
class Candidate:
    """An image that has been found and not yet judged."""

    folder: Path
    name: AskedName | None = None
    """None for a path or a digest, which ask for no name."""
    spec_hosts: tuple[str, ...] | None = None
    """For a reference to a spec: the hosts that the spec opens now. The image's own defaults may open no more."""
    attestations: tuple[Attestation, ...] | None = None
    """Judge by these, in place of those in the folder. Signing tries a new signature this way before it stores it."""
