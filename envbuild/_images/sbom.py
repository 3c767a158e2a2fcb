"""Taking the signed SBOM out of an image's attestations. An SBOM that differs from the image is never given."""

from collections.abc import Sequence
from typing import Any

from envbuild._images.claims import claimed_sboms
from envbuild._images.verify import rehearse
from envbuild_attest.admission import Candidate
from envbuild_attest.admission.gather.inventory import live_inventory
from envbuild_attest.policy.model import Policy
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home
from envbuild_core.image.attestations import read_attestations
from envbuild_core.image.folder import Image


class NoSbomError(EnvbuildError):
    """The image has no SBOM that is both signed and true."""

    exit_status = 3


def signed_sbom(candidate: Candidate, policy: Policy, home: Home) -> dict[str, Any]:
    """The SBOM that passed admission's checks of the signature, the bytes and the SBOM itself.

    An image that is refused only for what it holds still has one. So has an image whose signer this host does not
    trust, or which it has revoked, provided that the SBOM is true; that one comes with a warning.
    """
    verdict = rehearse(candidate, policy, home)
    if verdict.check("sbom").status in ("pass", "warn"):
        return verdict.signers[0].sbom.statement.predicate
    if all(reason.code in ("untrusted-signer", "revoked") for reason in verdict.reasons):
        with Image(candidate.folder) as image:
            image.check_chunks()
            sbom = true_sbom(claimed_sboms(read_attestations(candidate.folder), image.digest), image, home)
        if sbom is None:
            raise NoSbomError("sbom-mismatch: no SBOM of the image describes it", hint="sign the image again")
        progress.warn(f"this SBOM matches the image, but its signer is not verified: {verdict.reasons[0].message}")
        return sbom
    lines = [f"{reason.code}: {reason.message}" for reason in verdict.reasons]
    raise NoSbomError("\n".join(["the image has no signed SBOM that passes admission", *lines]))


def true_sbom(sboms: Sequence[dict[str, Any]], image: Image, home: Home) -> dict[str, Any] | None:
    """The first of `sboms` that describes the image's own bytes."""
    from envbuild_attest.sbom.compare import compare

    inventory = live_inventory(image, home)
    for sbom in sboms:
        if not compare(sbom, inventory, name=image.config.name, digest=image.digest).mismatches:
            return sbom
    return None
