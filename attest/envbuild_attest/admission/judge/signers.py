"""Step 1: which signers vouch for the image, and whether they are enough."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from envbuild_attest.admission.bundles import VerifiedBundle
from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.candidate import AskedName
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.evidence.statements import PROVENANCE_TYPE, SBOM_TYPE
from envbuild_attest.evidence.verify import Signer
from envbuild_attest.policy.model import Grant, Policy, TrustedSigner
from envbuild_core.errors import EvidenceError
from envbuild_core.image.attestations import PROVENANCE_BUNDLE, SBOM_BUNDLE, Attestation
from envbuild_core.text import count


@dataclass(frozen=True)
class Endorsement:
    """A signer whose two bundles both verify for this image."""

    signer: Signer
    attestation: Attestation
    provenance: VerifiedBundle
    sbom: VerifiedBundle


def describe_signer(signer: Signer) -> str:
    return f"{signer.identity} ({signer.id})" if signer.identity else signer.id


def check_signers(
    attestations: Sequence[Attestation],
    signed_name: Callable[[], str],
    asked: AskedName | None,
    policy: Policy,
    cache: Cache,
) -> tuple[Check, tuple[Endorsement, ...]]:
    """The check, and the endorsements that count. When those are enough, what is wrong with the others is ignored."""
    counted: list[Endorsement] = []
    entries: dict[str, set[TrustedSigner]] = {}
    problems: list[Reason] = []
    for attestation in attestations:
        outcome = _endorsement(attestation, policy, cache)
        if isinstance(outcome, Reason):
            problems.append(outcome)
        elif isinstance(trusted := _trusted_as(outcome.signer, signed_name, asked, policy), Reason):
            problems.append(trusted)
        else:
            counted.append(outcome)
            entries.setdefault(outcome.signer.id, set()).update(trusted)

    independent = _independent(entries)
    names = ", ".join(dict.fromkeys(describe_signer(endorsement.signer) for endorsement in counted))
    if independent >= policy.threshold:
        wrong = _check_name(signed_name(), asked) if asked else []
        detail = f"signed by {names}, but under another name" if wrong else f"signed by {names}"
        return Check.of("signature", detail, wrong, []), tuple(counted)
    if counted:
        detail = f"the policy asks for {count(policy.threshold, 'signer')}, and only {independent} counts: {names}"
        problems.insert(0, Reason("too-few-signers", detail))
    elif problems:
        detail = "no trusted signer vouches for the image"
    else:
        detail = "the image has no signature"
        problems.append(Reason("unsigned", f"{detail}; `envbuild sign` adds one"))
    return Check.of("signature", detail, problems, []), tuple(counted)


def _endorsement(attestation: Attestation, policy: Policy, cache: Cache) -> Endorsement | Reason:
    bundles = []
    for name, predicate_type in ((PROVENANCE_BUNDLE, PROVENANCE_TYPE), (SBOM_BUNDLE, SBOM_TYPE)):
        place = f"{attestation.folder}/{name}"
        if name not in attestation.files:
            return Reason("unsigned", f"{place} is missing")
        try:
            bundles.append(VerifiedBundle(attestation.files[name], predicate_type, policy, cache))
        except EvidenceError as error:
            advice = f"; {_how_to_trust(policy)}" if error.code == "untrusted-signer" else ""
            return Reason(error.code, f"{place}: {error.message}{advice}")
    provenance, sbom = bundles
    if provenance.signer != sbom.signer:
        return Reason("bad-signature", f"the two bundles in {attestation.folder} have different signers")
    return Endorsement(sbom.signer, attestation, provenance, sbom)


def _check_name(signed_name: str, asked: AskedName) -> list[Reason]:
    expected = asked.binding.signed_names
    if not expected or signed_name in expected:
        return []
    message = (
        f"{asked.text} stands for an image signed as `{'` or `'.join(expected)}`, and this one is `{signed_name}`; "
        f"if that change is meant, run `envbuild images --forget {asked.text}` and pull it again"
    )
    return [Reason("wrong-name", message)]


def _trusted_as(
    signer: Signer, signed_name: Callable[[], str], asked: AskedName | None, policy: Policy
) -> set[TrustedSigner] | Reason:
    """The policy's entries under which `signer` may vouch for this image."""
    who = describe_signer(signer)
    if signer.id in policy.revoked_signers:
        return Reason("revoked", f"the policy revokes the signer {who}")
    grants = [grant for grant in policy.grants if grant.signer.matches(signer)]
    if not grants:
        claims = f"issuer {signer.issuer}, repository {signer.repository}, ref {signer.ref}"
        return Reason("untrusted-signer", f"{who} with {claims} is not trusted; {_how_to_trust(policy)}")
    grants = [grant for grant in grants if _covers(grant, signed_name())]
    if not grants:
        return Reason("untrusted-signer", f"the policy does not let {who} vouch for `{signed_name()}`")
    if repository := asked and asked.binding.repository:
        grants = [grant for grant in grants if _covers(grant, repository)]
    if not grants:
        message = (
            f"`{signed_name()}` came from a repository named `{repository}`, and the policy does not let {who} vouch "
            "for that name; if it is the image that you mean, pull it with `--as NAME`"
        )
        return Reason("wrong-name", message)
    return {grant.signer for grant in grants}


def _covers(grant: Grant, name: str) -> bool:
    return grant.images is None or any(fnmatchcase(name, pattern) for pattern in grant.images)


def _independent(entries: Mapping[str, set[TrustedSigner]]) -> int:
    """How many signers can each take an entry of their own.

    A key that is listed twice counts once, and so do two workflows or branches that one entry trusts.
    """
    holders: dict[TrustedSigner, str] = {}

    def seat(signer: str, tried: set[TrustedSigner]) -> bool:
        for entry in entries[signer]:
            if entry not in tried:
                tried.add(entry)
                if entry not in holders or seat(holders[entry], tried):
                    holders[entry] = signer
                    return True
        return False

    return sum(seat(signer, set()) for signer in entries)


def _how_to_trust(policy: Policy) -> str:
    if policy.digest is None:
        return f"there is no policy at {policy.path}: write one with a [[signers]] table, or pass --policy"
    return f"the trusted signers are the [[signers]] in {policy.path}"
