"""Step 3: what the image's own bytes hold, and whether its signed SBOMs say the same."""

import json
from collections.abc import Sequence

from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.signers import Endorsement
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.scan.inventory import Inventory, cache_key
from envbuild_core import progress
from envbuild_core.home import Home
from envbuild_core.image import Image
from envbuild_core.text import count

_MISMATCHES_SHOWN = 20


def live_inventory(image: Image, home: Home, deep: bool = False) -> Inventory:
    def scan() -> bytes:
        from envbuild_attest.scan.image import scan_image

        if not image.checked:  # later boots check only the chunks, so they must be the bytes scanned here
            image.check_chunks()
        with progress.step(f"Scanning {image.config.name}"):
            return scan_image(image).to_bytes()

    return Inventory.from_bytes(Cache(home, image.digest, deep).get(["inventory", cache_key()], scan))


def check_sbom(image: Image, inventory: Inventory, endorsements: Sequence[Endorsement], cache: Cache) -> Check:
    """Every signer that counts must have signed a true SBOM. Signing again corrects a signer's mistake."""
    best: dict[str, tuple[list[str], list[str]]] = {}
    for endorsement in endorsements:
        result = _compare(image, inventory, endorsement, cache)
        earlier = best.get(endorsement.signer.id, result)
        best[endorsement.signer.id] = min(earlier, result, key=lambda lists: tuple(map(len, lists)))
    mismatches = list(dict.fromkeys(text for found, _ in best.values() for text in found))
    warnings = [text for _, found in best.values() for text in found]
    detail = f"{count(len(inventory.packages), 'package')} in the image, as the signed SBOM says"
    if mismatches:
        detail = f"the signed SBOM differs from the image in {count(len(mismatches), 'place')}"
    return Check.of("sbom", detail, [Reason("sbom-mismatch", m) for m in mismatches[:_MISMATCHES_SHOWN]], warnings)


def _compare(image: Image, inventory: Inventory, endorsement: Endorsement, cache: Cache) -> tuple[list[str], list[str]]:
    def compute() -> bytes:
        from envbuild_attest.sbom.compare import compare

        found = compare(endorsement.sbom.statement.predicate, inventory, name=image.config.name, digest=image.digest)
        return json.dumps([found.mismatches, found.warnings]).encode()

    mismatches, warnings = json.loads(cache.get(["sbom", cache_key(), endorsement.sbom.digest], compute))
    return mismatches, warnings
