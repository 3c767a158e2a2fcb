"""Step 3: what the image's own bytes hold, and whether its signed SBOMs say the same."""

import json
from collections.abc import Sequence

from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.signers import Endorsement
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.scan.inventory import Inventory, cache_key
from envbuild_core import progress
from envbuild_core.home import Home
from envbuild_core.image.folder import Image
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


def check_sbom(
    image: Image, inventory: Inventory, endorsements: Sequence[Endorsement], cache: Cache
) -> tuple[Check, tuple[Endorsement, ...]]:
    """Every signer that counts must have signed a true SBOM. Signing again corrects a signer's mistake.

    Returns the check, and of each signer's endorsements the one that is nearest to the truth.
    """
    results = [(each, *_compare(image, inventory, each, cache)) for each in endorsements]
    best: dict[str, tuple[Endorsement, list[str], list[str]]] = {}
    for result in results:
        signer = result[0].signer.id
        best[signer] = min(best.get(signer, result), result, key=lambda each: (len(each[1]), len(each[2])))
    mismatches = list(dict.fromkeys(text for _, found, _ in best.values() for text in found))
    warnings = [text for _, _, found in best.values() for text in found]
    detail = f"{count(len(inventory.packages), 'package')} in the image, as the signed SBOM says"
    if mismatches:
        detail = f"the signed SBOM differs from the image in {count(len(mismatches), 'place')}"
    reasons = [Reason("sbom-mismatch", text) for text in mismatches[:_MISMATCHES_SHOWN]]
    return Check.of("sbom", detail, reasons, warnings), tuple(endorsement for endorsement, _, _ in best.values())


def _compare(image: Image, inventory: Inventory, endorsement: Endorsement, cache: Cache) -> tuple[list[str], list[str]]:
    def compute() -> bytes:
        from envbuild_attest.sbom.compare import compare

        found = compare(endorsement.sbom.statement.predicate, inventory, name=image.config.name, digest=image.digest)
        return json.dumps([found.mismatches, found.warnings]).encode()

    mismatches, warnings = json.loads(cache.get(["sbom", cache_key(), endorsement.sbom.digest], compute))
    return mismatches, warnings
