"""Which of an image's signers the policy trusts, whether they are enough, and whether the image is revoked."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from envbuild_attest.admission.candidate import AskedName
from envbuild_attest.admission.facts import Endorsement, InvalidAttestation, SignatureFacts
from envbuild_attest.admission.verdict import Check, Reason
from envbuild_attest.evidence.verify import Signer
from envbuild_attest.policy.model import Policy, SignerEntry, TrustedSigner
from envbuild_core.text import count


def describe_signer(signer: Signer) -> str:
    """Return how messages name a signer: by its id, after its identity if it is keyless."""
    return f"{signer.identity} ({signer.id})" if signer.identity else signer.id


def check_signers(
    facts: SignatureFacts, asked: AskedName | None, policy: Policy
) -> tuple[Check, tuple[Endorsement, ...]]:
    """Return the `signature` check, and the endorsements that count towards the policy's threshold.

    If those reach the threshold, faults in the image's other attestations are ignored.
    """
    counted: list[Endorsement] = []
    entries: dict[str, set[TrustedSigner]] = {}
    problems: list[Reason] = []
    for found in facts.attestations.value():
        if isinstance(found, InvalidAttestation):
            problems.append(_explain_invalid(found, policy))
            continue
        signer = found.sbom.signer
        if found.provenance.signer != signer:
            message = f"the two bundles in {found.attestation.folder} have different signers"
            problems.append(Reason("bad-signature", message))
            continue
        trusted_as = _entries_that_trust(signer, facts, asked, policy)
        if isinstance(trusted_as, Reason):
            problems.append(trusted_as)
            continue
        counted.append(Endorsement(signer, found.attestation, found.provenance, found.sbom))
        entries.setdefault(signer.id, set()).update(trusted_as)

    independent = _count_independent(entries)
    names = ", ".join(dict.fromkeys(describe_signer(endorsement.signer) for endorsement in counted))
    if independent >= policy.threshold:
        wrong_name = _check_name(_signed_name(facts), asked) if asked else []
        detail = f"signed by {names}, but under another name" if wrong_name else f"signed by {names}"
        return Check.of("signature", detail, wrong_name, []), tuple(counted)
    if counted:
        detail = f"the policy asks for {count(policy.threshold, 'signer')}, and only {independent} counts: {names}"
        problems.insert(0, Reason("too-few-signers", detail))
    elif problems:
        detail = "no trusted signer vouches for the image"
    else:
        detail = "the image has no signature"
        problems.append(Reason("unsigned", f"{detail}; `envbuild sign` adds one"))
    return Check.of("signature", detail, problems, []), tuple(counted)


def check_revocation(digest: str, policy: Policy) -> Check | None:
    """Return a failed `policy` check if the image is revoked. It needs only the digest, so no layer has been read."""
    if digest not in policy.revoked_images:
        return None
    reason = Reason("revoked", f"the policy revokes the image {digest}")
    return Check.of("policy", f"1 violation of {policy.path}", [reason], [])


def _explain_invalid(invalid: InvalidAttestation, policy: Policy) -> Reason:
    if invalid.error is None:
        return Reason("unsigned", f"{invalid.path} is missing")
    message = f"{invalid.path}: {invalid.error.message}"
    if invalid.error.code == "untrusted-signer":
        message += f"; {_how_to_trust(policy)}"
    return Reason(invalid.error.code, message)


def _signed_name(facts: SignatureFacts) -> str:
    """Return the name in the image's config. A config that could not be read raises here, and fails the check."""
    if facts.config is None:
        raise ValueError("the config is gathered only for an image with a valid attestation")
    return facts.config.value().name


def _check_name(signed_name: str, asked: AskedName) -> list[Reason]:
    """Refuse an image whose signed name is not the one that the user's name or tag is bound to."""
    expected = asked.binding.signed_names
    if not expected or signed_name in expected:
        return []
    message = (
        f"{asked.text} stands for an image signed as `{'` or `'.join(expected)}`, and this one is `{signed_name}`; "
        f"if that change is meant, run `envbuild images --forget {asked.text}` and pull it again"
    )
    return [Reason("wrong-name", message)]


def _entries_that_trust(
    signer: Signer, facts: SignatureFacts, asked: AskedName | None, policy: Policy
) -> set[TrustedSigner] | Reason:
    """Return the policy's entries that let `signer` vouch for this image, or the reason why none does."""
    who = describe_signer(signer)
    if signer.id in policy.revoked_signers:
        return Reason("revoked", f"the policy revokes the signer {who}")

    entries = [entry for entry in policy.signer_entries if entry.signer.matches(signer)]
    if not entries:
        claims = f"issuer {signer.issuer}, repository {signer.repository}, ref {signer.ref}"
        return Reason("untrusted-signer", f"{who} with {claims} is not trusted; {_how_to_trust(policy)}")

    signed_name = _signed_name(facts)
    entries = [entry for entry in entries if _covers(entry, signed_name)]
    if not entries:
        return Reason("untrusted-signer", f"the policy does not let {who} vouch for `{signed_name}`")

    # A tag that is pulled for the first time is not bound to a signed name yet, so its repository's name stands in.
    if asked and asked.binding.repository:
        repository = asked.binding.repository
        entries = [entry for entry in entries if _covers(entry, repository)]
        if not entries:
            message = (
                f"`{signed_name}` came from a repository named `{repository}`, and the policy does not let {who} "
                "vouch for that name; if it is the image that you mean, pull it with `--as NAME`"
            )
            return Reason("wrong-name", message)
    return {entry.signer for entry in entries}


def _covers(entry: SignerEntry, name: str) -> bool:
    return entry.images is None or any(fnmatchcase(name, pattern) for pattern in entry.images)


def _count_independent(entries: Mapping[str, set[TrustedSigner]]) -> int:
    """Return the size of a maximum bipartite matching of signers to policy entries, so that neither counts twice.

    A key that the policy lists twice counts once, and so do two workflows or branches that one entry trusts. This is
    Kuhn's algorithm: each signer in turn looks for an augmenting path.
    """
    matched: dict[TrustedSigner, str] = {}

    def find_entry(signer: str, visited: set[TrustedSigner]) -> bool:
        for entry in entries[signer]:
            if entry not in visited:
                visited.add(entry)
                if entry not in matched or find_entry(matched[entry], visited):
                    matched[entry] = signer
                    return True
        return False

    return sum(find_entry(signer, set()) for signer in entries)


def _how_to_trust(policy: Policy) -> str:
    if policy.digest is None:
        return f"there is no policy at {policy.path}: write one with a [[signers]] table, or pass --policy"
    return f"the trusted signers are the [[signers]] in {policy.path}"
