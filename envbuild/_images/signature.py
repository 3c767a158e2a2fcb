"""The last step of `sign` and `resign`: checking and storing a new signature, and warning of any refusal."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from envbuild._images.verify import trial_verdict
from envbuild_attest.admission import Candidate
from envbuild_attest.evidence.verify import Signer
from envbuild_attest.policy.model import Policy, SignerEntry, TrustedSigner
from envbuild_attest.signing.attest import Signatory, superseded
from envbuild_core import progress
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError
from envbuild_core.files import locked
from envbuild_core.home import Home
from envbuild_core.image.attestations import Attestation
from envbuild_core.image.folder import Image
from envbuild_core.image.store import Store


@dataclass(frozen=True)
class SignedImage:
    """An image that `sign` or `resign` has just signed."""

    name: str
    digest: str
    signer: Signer
    warnings: tuple[str, ...]
    """The reasons for which the policy would refuse the image. Empty if it would boot."""
    exported: Path | None = None
    """The exported folder that also holds the new signature, if there is one."""

    def to_json(self) -> dict[str, Any]:
        """Return the document that `envbuild sign --json` prints for this image."""
        return {
            "name": self.name,
            "image": self.digest,
            "signer": asdict(self.signer),
            "warnings": list(self.warnings),
            "exported": str(self.exported) if self.exported else None,
        }


def store_signature(
    event: str, image: Image, signer: Signer, attestation: Attestation, signatory: Signatory, policy: Policy, home: Home
) -> SignedImage:
    """Check a new attestation of a stored image, add it to the store, and record `event` in the audit log.

    The check is admission itself, under a policy that trusts the new signer. An attestation that fails it is stored
    nowhere. Whatever the real `policy` would refuse is only a warning, since the image may be meant for another host.
    """
    store = Store(home)
    digest, name, folder = image.digest, image.config.name, store.folder(image.digest)
    trusting_policy = _trusting_only(signer, signatory, policy)
    if_trusted = trial_verdict(Candidate(folder, attestations=(attestation,)), trusting_policy, home)
    faults = [reason for check in ("signature", "integrity", "sbom") for reason in if_trusted.check(check).reasons]
    if faults:
        raise EnvbuildError(f"`{name}` does not pass its own new signature: {faults[0].code}: {faults[0].message}")

    with locked(home.lock_file("attestations")):
        store.attach(digest, attestation, supersedes=superseded(store.attestations(digest), signer, signatory))
    AuditLog(home.audit_log).record(event, image=digest, name=name, signers=[signer.id])

    # Admission stops at an untrusted signer, so only the first verdict may have found fault with the contents.
    actual = trial_verdict(Candidate(folder), policy, home)
    reasons = dict.fromkeys(actual.reasons + if_trusted.reasons)
    warnings = tuple(f"the policy would refuse `{name}`: {reason.code}: {reason.message}" for reason in reasons)
    for warning in warnings:
        progress.warn(warning)
    signer_counts = any(endorsement.signer == signer for endorsement in actual.signers)
    if actual.admitted and not signer_counts:
        progress.note(f"{policy.path} admits `{name}` for its other signers, and does not count {signer.id}")
    return SignedImage(name, digest, signer, warnings)


def _trusting_only(signer: Signer, signatory: Signatory, policy: Policy) -> Policy:
    """Return a copy of `policy` that needs and trusts `signer` alone, and revokes nothing."""
    if signatory.trust_root is None:
        entry = TrustedSigner(signatory.layout_key.public)
    else:
        entry = TrustedSigner(issuer=signer.issuer, identity=signer.identity)
    root = signatory.trust_root or policy.trust_root
    unrevoked = replace(policy, revoked_signers=frozenset(), revoked_images=frozenset())
    return replace(unrevoked, threshold=1, signer_entries=(SignerEntry(entry, None),), trust_root=root)
