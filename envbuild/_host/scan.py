"""Scanning a folder or a file on this host, with the scanner that reads images. Nothing found is run or loaded."""

import os
from pathlib import Path

from envbuild._images.sbom import Sbom
from envbuild_attest.advisories.assessment import Assessment, assess
from envbuild_attest.scan.catalogue import scan_tree
from envbuild_attest.scan.folder import FolderTree
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.scan.overlaps import overlap_warnings
from envbuild_core import progress
from envbuild_core.home import Home

_WARNINGS_SHOWN = 10


def scan(path: str | os.PathLike[str]) -> Sbom:
    """Return an unsigned SBOM of a folder or a file: its packages, its models, and the files that no package owns.

    Risky models, unreadable files and files that packages disagree about are also logged as warnings.
    """
    from envbuild_attest.sbom.write import render

    inventory = _take_inventory(Path(path))
    name = Path(os.path.realpath(path)).name or "/"
    return Sbom(render(inventory, name=name, digest=None))


def scan_advisories(path: str | os.PathLike[str]) -> Assessment:
    """Scan a folder or a file, and return what this host's advisories say about the packages in it.

    An empty `findings` is not a clean result by itself: `coverage` and `unchecked` say what could not be checked.
    """
    return assess(_take_inventory(Path(path)), Home.current())


def _take_inventory(path: Path) -> Inventory:
    tree = FolderTree(path)
    with progress.step(f"Scanning {path}"):
        inventory = scan_tree(tree)
    _warn_of_risks(inventory)
    return inventory


def _warn_of_risks(inventory: Inventory) -> None:
    """Warn of the first few models that are risky, files that could not be read, and overlaps."""
    warnings = [
        f"{path} is {model.risk}: {model.reason}" for model in inventory.models if model.reason for path in model.paths
    ]
    warnings += [f"{file.path} was not read" for file in inventory.stray_files() if not file.content]
    warnings += [f"not all the packages in {path} are listed: {reason}" for path, reason in inventory.unexamined]
    warnings += overlap_warnings(inventory.overlaps)
    for warning in warnings[:_WARNINGS_SHOWN]:
        progress.warn(warning)
    if len(warnings) > _WARNINGS_SHOWN:
        progress.warn(f"and {len(warnings) - _WARNINGS_SHOWN:,} more like these")
