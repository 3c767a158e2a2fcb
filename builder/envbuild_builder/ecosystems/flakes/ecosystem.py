"""The `[nix]` table of a spec, and the implementation of the ecosystem protocol for flakes."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild_builder.ecosystems.flakes.entries import FlakesSection
from envbuild_builder.ecosystems.protocol import Ecosystem, LockInputs, LockRequest, StorePreparation
from envbuild_builder.spec.keys import TableKey, TextListKey
from envbuild_builder.spec.local_files import LocalEntry, fingerprints
from envbuild_builder.spec.model import Placements, Spec
from envbuild_builder.spec.values import one_line
from envbuild_core.digests import canonical_json, digest_bytes
from envbuild_core.home import Home
from envbuild_core.parsing.tables import Table

if TYPE_CHECKING:
    from envbuild_builder.ecosystems.flakes.references import FlakeReference
    from envbuild_builder.nix_store.client import NixStore

_PACKAGES = TextListKey("packages", "The packages to install, each as FLAKE#PACKAGE.", one_line)
_TABLE = TableKey("nix", "Nix packages, with their closures.", (_PACKAGES,))


class FlakesEcosystem(Ecosystem[tuple[str, ...], FlakesSection]):
    """Packages of Nix flakes. Its options are the references in `nix.packages`, as text."""

    key = _TABLE
    section_type = FlakesSection

    def read_options(self, top: Table, placements: Placements) -> tuple[str, ...]:
        """Read `[nix]`. The order is kept, since the first package to offer a command provides it."""
        return tuple(dict.fromkeys(_PACKAGES.read(_TABLE.read(top))))

    def inputs(self, spec: Spec) -> LockInputs | None:
        """Return the references. A local flake counts with its content, so editing it makes the lock stale."""
        value = []
        for reference in self._references(spec):
            content = None
            if reference.local:
                files = fingerprints(reference.entries(spec), reference.folder(spec))
                content = digest_bytes(canonical_json(files))
            value.append([reference.text, content])
        return LockInputs(value) if value else None

    def resolve(self, request: LockRequest[FlakesSection]) -> FlakesSection:
        """Evaluate each package and pin its flake. Nothing is built."""
        from envbuild_builder.ecosystems.flakes.packages import pin

        return pin(request, self._references(request.spec))

    def prepare_store(
        self, nix: "NixStore", spec: Spec, section: FlakesSection, *, trust_cache: bool
    ) -> StorePreparation:
        """Realise the packages, and hand their store paths to the Nix library."""
        from envbuild_builder.ecosystems.flakes.packages import realise_packages

        return realise_packages(nix, spec, self._references(spec), section, trust_cache=trust_cache)

    def source_entries(self, spec: Spec) -> Iterator[LocalEntry]:
        """Yield the files of the local flakes."""
        for reference in self._references(spec):
            if reference.local:
                yield from reference.entries(spec)

    def export_store(self, spec: Spec, section: FlakesSection, downloads: Path, home: Home) -> None:
        """Write the closure of the packages as one archive, which `prepare_store` imports."""
        from envbuild_builder.ecosystems.flakes.packages import export_closure

        export_closure(spec, self._references(spec), section, downloads, home)

    def _references(self, spec: Spec) -> "list[FlakeReference]":
        if not self.options(spec):
            return []
        from envbuild_builder.ecosystems.flakes.references import FlakeReference

        return [FlakeReference.parse(text) for text in self.options(spec)]
