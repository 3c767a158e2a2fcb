"""Admission's two rounds of gathering: first the signatures, and then, for an image that passes, its contents.

Neither function raises. Each fact that cannot be established holds its exception, which the judge turns into a reason.
"""

from collections.abc import Sequence

from envbuild_attest.admission.candidate import Candidate
from envbuild_attest.admission.facts import (
    ContentFacts,
    Endorsement,
    Gathered,
    InvalidAttestation,
    SignatureFacts,
    VerifiedAttestation,
)
from envbuild_attest.admission.gather.bundles import verify_attestation
from envbuild_attest.admission.gather.cache import ResultCache
from envbuild_attest.admission.gather.files import ImageFiles
from envbuild_attest.admission.gather.inventory import compare_sboms, live_inventory
from envbuild_attest.advisories.assessment import assess
from envbuild_attest.policy.model import Policy
from envbuild_core.image.folder import Image


def gather_signatures(files: ImageFiles, candidate: Candidate, policy: Policy, *, deep: bool) -> SignatureFacts:
    """Read the manifest and verify every attestation. The policy supplies only public keys and the trust root."""
    config = None

    def verify_attestations(digest: str) -> list[VerifiedAttestation | InvalidAttestation]:
        nonlocal config
        cache = ResultCache(files.home, digest, deep)
        attestations = candidate.attestations or files.read_attestations(candidate.folder)
        outcomes = [verify_attestation(attestation, policy, cache) for attestation in attestations]
        if any(isinstance(outcome, VerifiedAttestation) for outcome in outcomes):
            config = Gathered.attempt(files.read_config)
        return outcomes

    digest = Gathered.attempt(files.read_digest)
    attestations = digest.then(verify_attestations)
    return SignatureFacts(digest, attestations, config)


def gather_contents(files: ImageFiles, signers: Sequence[Endorsement], *, deep: bool) -> ContentFacts:
    """Open, hash and scan the image, compare each signer's SBOM with it, and look up its advisories.

    Each step up to the layouts runs only if the one before it succeeded, so bytes that fail their hash are not parsed.
    """
    image = Gathered.attempt(files.open)
    hashed = image.then(lambda _: files.hash_once())
    # The scan also checks that the layers' digests and the dm-verity tree describe these same bytes.
    inventory = hashed.then(lambda _: live_inventory(image.value(), files.home, deep))
    without_layout = inventory.then(lambda _: _verify_layouts(image.value(), signers) if deep else [])
    return ContentFacts(
        documents=image.then(lambda opened: (opened.manifest, opened.config)),
        hashed=hashed,
        inventory=inventory,
        signers_without_layout=without_layout,
        comparisons=without_layout.then(
            lambda _: compare_sboms(image.value(), inventory.value(), signers, files.home, deep)
        ),
        assessment=without_layout.then(lambda _: assess(inventory.value(), files.home)),
    )


def _verify_layouts(image: Image, signers: Sequence[Endorsement]) -> list[str]:
    """Verify each signer's in-toto layout, raising if one does not hold. Return the ids of signers that have none."""
    from envbuild_attest.evidence.layout import check_layout

    return [
        endorsement.signer.id
        for endorsement in signers
        if not check_layout(endorsement.attestation, endorsement.provenance.statement.predicate, image)
    ]
