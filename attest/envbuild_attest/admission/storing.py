"""The two writes to the store that may follow a verdict. No check makes either of them."""

from envbuild_attest.admission.candidate import Candidate
from envbuild_attest.admission.gather.files import ImageFiles
from envbuild_attest.admission.verdict import Verdict
from envbuild_core.home import Home
from envbuild_core.image.attestations import Attestation
from envbuild_core.image.bindings import Binding
from envbuild_core.image.store import Store


def store_if_authentic(files: ImageFiles, verdict: Verdict) -> None:
    """Move the private copy of an outside image into the store, with the attestations that counted.

    An image is authentic once its signatures, its bytes and its SBOM have passed. It is stored even if the policy
    refuses what it holds.
    """
    if not files.is_private_copy or verdict.check("sbom").status not in ("pass", "warn"):
        return
    store, digest = Store(files.home), files.read_digest()
    files.move_into(store)
    stored_signers = {attestation.folder for attestation in store.attestations(digest)}
    for endorsement in verdict.signers:
        if endorsement.signer.id not in stored_signers:
            store.attach(digest, Attestation(endorsement.signer.id, endorsement.attestation.files))


def settle_name(candidate: Candidate, verdict: Verdict, home: Home) -> None:
    """Bind the name that the user asked for to the image's signed name, if trusted signers vouched for the image."""
    if candidate.name and verdict.name and verdict.check("signature").status == "pass":
        settled = Binding((verdict.name,))
        if candidate.name.binding != settled:
            Store(home).bindings().set(candidate.name.text, settled)
