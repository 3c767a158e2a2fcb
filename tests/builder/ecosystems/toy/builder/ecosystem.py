"""The `[toy]` table of a spec, the lock's `toy` section, and the implementation of the ecosystem protocol."""

import os
import re
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.entries import Artifact, LockSection
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest
from envbuild_builder.spec.keys import TableKey, TextListKey
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import sorted_set
from envbuild_core.errors import InputError
from envbuild_core.net.endpoints import Endpoint
from envbuild_core.parsing.tables import Table

if TYPE_CHECKING:
    from envbuild_builder.fetch.downloads import Download
    from envbuild_builder.fetch.fetcher import Fetcher


def _package_name(text: str) -> str:
    if not re.fullmatch("[a-z]+", text):
        raise InputError(f"{text!r} is not a toy package", hint="use lower-case letters")
    return text


_PACKAGES = TextListKey("packages", "The packages to install.", _package_name, pattern="^[a-z]+$")
_TABLE = TableKey("toy", "Text files in /opt/toy.", (_PACKAGES,))


def _mirrors() -> list[Endpoint]:
    return [Endpoint.parse(url) for url in os.environ.get("TOY_MIRRORS", "").split()]


class ToyArtifact(Artifact):
    """One package's file."""

    registries = ("toy",)

    target: str
    """The file's path in the image."""

    @property
    def installed(self) -> bool:
        """Whether it is a package of the image's root, as every toy package is."""
        return True

    def download(self, fetcher: "Fetcher") -> "Download":
        """Get the file from the user's mirrors."""
        return fetcher.from_mirrors(self, _mirrors())


class ToySection(LockSection):
    """The spec's toy packages."""

    artifacts: tuple[ToyArtifact, ...]


class ToyEcosystem(Ecosystem[tuple[str, ...], ToySection]):
    """Toy packages. Its options are their names."""

    key = _TABLE
    section_type = ToySection
    purl_type = "toy"

    def read_options(self, top: Table, placements: Placements) -> tuple[str, ...]:
        """Read `[toy]`."""
        return sorted_set(_PACKAGES.read(_TABLE.read(top)))

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return the names of the packages, if there are any."""
        names = self.options(spec)
        return LockInputs(names) if names else None

    def resolve(self, request: LockRequest[ToySection]) -> ToySection:
        """Keep the old pins that are not being upgraded, and download the other packages to pin them."""
        from envbuild_builder.fetch.fetcher import Fetcher

        previous = request.previous.artifacts if request.previous else ()
        kept = {old.name: old for old in previous if old.name not in request.upgrade}
        with Fetcher(request.home) as fetcher:
            artifacts = [kept.get(name) or _pin(name, fetcher) for name in self.options(request.spec)]
        return ToySection(artifacts=tuple(artifacts))


def _pin(name: str, fetcher: "Fetcher") -> ToyArtifact:
    download = fetcher.client.first(name, _mirrors(), lambda mirror: fetcher.take(mirror.below(name), {}))
    return ToyArtifact(
        name=name,
        version=download.path.read_text().partition("\n")[0],
        registry="toy",
        path=name,
        size=download.size,
        sha256=download.sha256,
        target=f"/opt/toy/{name}",
    )
