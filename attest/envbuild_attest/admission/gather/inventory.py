"""Scanning an image for what it really holds, and comparing its signed SBOMs with that. Both results are cached."""

import json
from collections.abc import Sequence

from envbuild_attest.admission.facts import Endorsement, SbomComparison
from envbuild_attest.admission.gather.cache import ResultCache
from envbuild_attest.scan.inventory import Inventory, cache_key
from envbuild_core import progress
from envbuild_core.home import Home
from envbuild_core.image.folder import Image


def live_inventory(image: Image, home: Home, deep: bool = False) -> Inventory:
    """Return the inventory that the image's own bytes give. With `deep`, scan them even if the result is cached."""

    def scan() -> bytes:
        from envbuild_attest.scan.image import scan_image

        # A later start only hashes the chunks and then trusts this scan, so the scanned bytes must match those hashes.
        if not image.checked:
            image.check_chunks()
        with progress.step(f"Scanning {image.config.name}"):
            return scan_image(image).to_bytes()

    return Inventory.from_bytes(ResultCache(home, image.digest, deep).get(["inventory", cache_key()], scan))


def compare_sboms(
    image: Image, inventory: Inventory, signers: Sequence[Endorsement], home: Home, deep: bool
) -> list[SbomComparison]:
    """Return the differences between each signer's SBOM and the image's inventory."""
    results = ResultCache(home, image.digest, deep)
    return [_compare_sbom(image, inventory, endorsement, results) for endorsement in signers]


def _compare_sbom(image: Image, inventory: Inventory, endorsement: Endorsement, results: ResultCache) -> SbomComparison:
    def compute() -> bytes:
        from envbuild_attest.sbom.compare import compare

        found = compare(endorsement.sbom.statement.predicate, inventory, name=image.config.name, digest=image.digest)
        return json.dumps([found.mismatches, found.warnings]).encode()

    mismatches, warnings = json.loads(results.get(["sbom", cache_key(), endorsement.sbom.digest], compute))
    return SbomComparison(endorsement, mismatches, warnings)
