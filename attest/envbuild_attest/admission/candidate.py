"""Admission's input: the folder of an image, and what the user asked for when they referred to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild_core.home import Home
from envbuild_core.image.attestations import Attestation
from envbuild_core.image.bindings import Binding


@dataclass(frozen=True)
class AskedName:
    """The store name or registry tag that the user gave, with the signed name that it is bound to."""

    text: str
    binding: Binding


@dataclass(frozen=True)
class Candidate:
    """An image that has been found, and that nothing has verified yet."""

    folder: Path
    name: AskedName | None = None
    """None when the user gave a path or a digest, since neither says what the image should be called."""
    spec_hosts: tuple[str, ...] | None = None
    """When the user gave a spec, the hosts that it allows today. An older image of that spec gets no others."""
    attestations: tuple[Attestation, ...] | None = None
    """Attestations to use instead of those in the folder. Signing tests a new signature this way before storing it."""


class ImageRef(Protocol):
    """A parsed reference to an image, such as a store name, a spec's path or a registry tag."""

    def locate(self, home: Home) -> Candidate:
        """Find the image that the reference means now. This verifies nothing, and only `oci://` uses the network."""
