"""How a running sandbox's packages and models differ from its image's."""

import tempfile
from dataclasses import dataclass
from typing import Any

from envbuild._sandbox.launch import Launched
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.difference import KINDS, Change, Difference, difference
from envbuild_attest.scan.erofs import ErofsTree
from envbuild_core.home import Home
from envbuild_core.image.manifest import ROOTFS
from envbuild_core.text import count, printable
from envbuild_runtime.drift.tree import GuestTree


@dataclass(frozen=True)
class Drift:
    """As reported by the guest: a guest that has broken out of its unprivileged user could hide changes.

    Each change has a `name`, a `kind` (added, changed or removed), and what it was `before` and is `after`.
    """

    packages: tuple[Change, ...]
    models: tuple[Change, ...]

    def __bool__(self) -> bool:
        return bool(self.packages or self.models)

    @property
    def installed(self) -> list[str]:
        """The purls of the packages that were added or changed."""
        return [change.after["purl"] for change in self.packages if change.after]

    @property
    def summary(self) -> str:
        parts = [
            f"{count(number, noun)} {kind}"
            for noun, changes in (("package", self.packages), ("model", self.models))
            for kind in KINDS
            if (number := sum(change.kind == kind for change in changes))
        ]
        return f"{', '.join(parts) or 'no package or model changed'}, as reported by the guest"

    def to_json(self) -> dict[str, Any]:
        groups = Difference(self.packages, self.models, ()).to_json()
        return {"reported_by": "guest", "packages": groups["packages"], "models": groups["models"]}

    def __str__(self) -> str:
        lines = [
            f"{change.kind} {change.name} " + " -> ".join(dict.fromkeys(str(side[key]) for side in sides if side))
            for key, changes in (("version", self.packages), ("risk", self.models))
            for change, sides in ((change, (change.before, change.after)) for change in changes)
        ]
        return "\n".join([self.summary, *map(printable, lines)])


def measure_drift(launched: Launched, home: Home, copied_in: int) -> Drift:
    booted = launched.admitted.verdict.inventory
    assert booted is not None
    with home.scratch() as scratch, tempfile.TemporaryFile(dir=scratch) as spool:
        tree = GuestTree(ErofsTree(launched.admitted.image.fileno(ROOTFS)), launched.machine, spool, copied_in)
        found = difference(booted, scan_tree(tree, previous=booted, changed=tree.changed))
    return Drift(found.packages, found.models)
