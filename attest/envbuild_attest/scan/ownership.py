"""Running the cataloguers, and deciding which package owns each file when several record it."""

from collections.abc import Sequence
from dataclasses import replace

from envbuild_attest.scan.cataloguers.records import Cataloguer, FoundPackage
from envbuild_attest.scan.cataloguers.system import guest_agent
from envbuild_attest.scan.cataloguers.table import CATALOGUERS
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Overlap, Package, System

_BASE_SYSTEM = "deb"


class Ownership:
    """The packages of a tree, and the owner of each file.

    The first package to claim a file owns it. The guest agent claims first, then the packages of system-level
    cataloguers, then all others from the shallowest to the deepest. If one of those others has its own record in a file
    that is already owned, it is a vendored copy inside that owner, and it owns no files itself.
    """

    def __init__(
        self, index: TreeIndex, system: System | None, cataloguers: Sequence[Cataloguer] | None = None
    ) -> None:
        self.packages: dict[str, Package] = {}
        """Every package, by its `ref`."""
        self.owners: dict[str, str] = {}
        """The `ref` of the owner of each owned path."""
        self.recorded: dict[str, str] = {}
        """The hash that the owner records, for each path that has one."""
        self._shared: dict[str, dict[str, str]] = {}
        """For each path that several packages claim, the hash that each of them records, by its `ref`."""

        cataloguers = cataloguers or CATALOGUERS
        for found in guest_agent(index):
            self._claim(found)
        nestable: list[tuple[FoundPackage, Cataloguer]] = []
        for cataloguer in cataloguers:
            for found in cataloguer.packages(index, system):
                if cataloguer.system_level:
                    self._claim(found)
                else:
                    nestable.append((found, cataloguer))
        for found, cataloguer in sorted(nestable, key=lambda pair: pair[0].package.location.count("/")):
            if carrier := self.owners.get(found.package.location):
                self._nest(found.package, self.packages[carrier], cataloguer)
            else:
                self._claim(found)
        for cataloguer in cataloguers:
            for path, source in cataloguer.generated_files(index):
                if owner := self.owners.get(source):
                    self.owners.setdefault(path, owner)

    def overlaps(self) -> tuple[Overlap, ...]:
        """Return the files that several packages record with different hashes of the same kind, in order of path."""
        found = []
        for path, records in sorted(self._shared.items()):
            hashes = set(records.values()) - {""}
            if len(hashes) > len({recorded.partition(":")[0] for recorded in hashes}):
                found.append(Overlap(path, tuple(sorted(ref for ref in records if records[ref]))))
        return tuple(found)

    def _claim(self, found: FoundPackage) -> None:
        """Add a package, as the owner of those of its files that have no owner yet."""
        ref = found.package.ref
        self.packages[ref] = found.package
        for path, recorded in found.files.items():
            owner = self.owners.setdefault(path, ref)
            if recorded and owner is ref:
                self.recorded[path] = recorded
            elif recorded:
                self._shared.setdefault(path, {owner: self.recorded.get(path, "")})[ref] = recorded

    def _nest(self, package: Package, carrier: Package, cataloguer: Cataloguer) -> None:
        """Add a package whose files belong to `carrier`.

        Debian, the base system, repackages other ecosystems' packages. Such a package is the Debian package under
        another name, so it is not listed a second time.
        """
        if carrier.ecosystem == _BASE_SYSTEM and cataloguer.is_repackaged(package):
            self.packages[carrier.ref] = replace(carrier, provides=tuple(sorted({*carrier.provides, package.purl})))
        else:
            self.packages[package.ref] = replace(package, parent=carrier.ref)
