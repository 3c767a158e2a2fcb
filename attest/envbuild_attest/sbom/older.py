"""What the SBOM of an older scanner may say differently about models, and the warning that such an SBOM gets."""

from collections.abc import Iterator

from envbuild_attest.sbom.claims import MODEL_TYPE, Claim, Claims, escaped
from envbuild_attest.scan.inventory import Inventory
from envbuild_attest.scan.revision import LOOKS_INSIDE

_RATING = {f"envbuild:model:{name}" for name in ("format", "pickle", "risk", "imports")}


def rated_again(signed: Claims, live: Claims, inventory: Inventory) -> set[str]:
    """Return the refs of the models whose difference a change in the scanner's ratings explains.

    A file may have another rating, or count as a model on only one side. But an entry must describe files that the
    image really has, and a plain model from a hub, which every revision recognises, may not be left out.
    """
    stated, actual = _models(signed), _models(live)
    refs = set()
    for ref, claim in actual.items():
        if ref not in signed.components:
            if not (claim.purl and ("envbuild:model:risk", "none") in claim.properties):
                refs.add(ref)
        elif ref in stated and stated[ref] != claim and _without_rating(stated[ref]) == _without_rating(claim):
            refs.add(ref)
    if dropped := [claim for ref, claim in stated.items() if ref not in live.components]:
        hashes = {escaped(file.path): file.content for file in inventory.files() if file.kind == "file"}
        for claim in dropped:
            if claim.ref == f"model:sha256:{claim.sha256}" and set(map(hashes.get, claim.paths)) == {claim.sha256}:
                refs.add(claim.ref)
    return refs


def older_sbom_warning(inventory: Inventory, signed_revision: int, rerated: int) -> Iterator[str]:
    """Yield one warning that sums up what an older SBOM lacks or rates differently, if there is any such thing."""
    counts = {"files rated again": rerated}
    if signed_revision < LOOKS_INSIDE:
        counts["embedded packages not listed"] = len(inventory.embedded)
        counts["overlapping files not flagged"] = len(inventory.overlaps)
    if details := ", ".join(f"{what}: {number:,}" for what, number in counts.items() if number):
        yield f"the signed SBOM is from an older scanner ({details}); `envbuild sign` makes a new one"


def _models(claims: Claims) -> dict[str, Claim]:
    return {ref: claim for ref, claim in claims.components.items() if claim.type == MODEL_TYPE}


def _without_rating(claim: Claim) -> Claim:
    return claim._replace(properties=tuple(pair for pair in claim.properties if pair[0] not in _RATING))
