"""Files that several packages record with different hashes. Only one of those packages has the file that it expects."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from envbuild_attest.scan.cataloguers.table import CATALOGUERS
from envbuild_attest.scan.erofs import ErofsTree
from envbuild_attest.scan.index import TreeIndex
from envbuild_attest.scan.inventory import Overlap
from envbuild_attest.scan.ownership import Ownership
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import ROOTFS

# dpkg refuses to let one package overwrite another's file, and each Nix package has a folder of its own.
_NEVER_OVERLAP = ("deb", "nix")


def image_overlaps(image: Image) -> tuple[Overlap, ...]:
    """Return the overlaps in an image that was just built. This reads only package records, and is not a full scan."""
    cataloguers = [cataloguer for cataloguer in CATALOGUERS if cataloguer.purl_type not in _NEVER_OVERLAP]
    return Ownership(TreeIndex(ErofsTree(image.fileno(ROOTFS))), None, cataloguers).overlaps()


def overlap_warnings(overlaps: Iterable[Overlap]) -> list[str]:
    """Return one warning for each set of packages that disagree about some files."""
    paths = defaultdict(list)
    for overlap in overlaps:
        paths[overlap.packages].append(overlap.path)
    warnings = []
    for refs, (first, *others) in paths.items():
        more = f" and {len(others):,} more" if others else ""
        warnings.append(
            f"{' and '.join(map(_label, refs))} install different files at {first}{more}, "
            "so one has overwritten the other; keep only one of these packages"
        )
    return warnings


def _label(ref: str) -> str:
    """Return a package's name and version, as in `idna 3.6`."""
    purl = ref.partition("#")[0].partition("?")[0]
    return unquote(purl.partition("/")[2].replace("@", " "))
