"""Admission, top to bottom. It uses no network, and any exception on the way is a refusal.

1. Enough signers' bundles verify, with the right payload type, predicate type and subject. The signed name is the one
   that was asked for, and the image is not revoked.
2. Every byte of the image matches the manifest.
3. The inventory derived from those bytes equals the signed SBOM.
4. Today's policy and advisories hold for that inventory.
5. The verdict goes to the audit log.

Each of the first three runs only when the ones before it passed, so nothing unsigned or revoked is copied or scanned.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from envbuild_attest.admission import rules
from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.candidate import Candidate
from envbuild_attest.admission.inventory import check_sbom, live_inventory
from envbuild_attest.admission.rules import SandboxRequest
from envbuild_attest.admission.signers import Endorsement, check_signers
from envbuild_attest.admission.source import Source
from envbuild_attest.admission.verdict import CHECKS, AdmissionRefused, Check, Reason, Verdict
from envbuild_attest.advisories.database import assess
from envbuild_attest.policy.model import Policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.errors import EnvbuildError, EvidenceError
from envbuild_core.home import Home
from envbuild_core.image.folder import Image
from envbuild_core.image.manifest import SandboxDefaults
from envbuild_core.parsing.units import format_size, timestamp

_PROOF = object()
_DEFAULTS = SandboxRequest()


class Admitted:
    """An open image that passed admission, and the only thing that the runtime will boot. `admit` makes it."""

    def __init__(self, proof: object, source: Source, verdict: Verdict, sandbox: SandboxDefaults) -> None:
        if proof is not _PROOF or not verdict.admitted:
            raise TypeError("only admission makes an Admitted")
        self._source = source
        self.image = source.image
        self.verdict = verdict
        self.sandbox = sandbox

    @property
    def policy(self) -> Policy:
        return self.verdict.policy

    def renew(self, candidate: Candidate, *, policy: Policy, log: AuditLog, request: SandboxRequest) -> None:
        """Admit the image again for a guest that already runs it, or raise `AdmissionRefused`.

        `candidate` is where the reference to this image leads now. Every step runs as for a fresh start, except that
        the bytes are not hashed again: dm-verity has guarded them since.
        """
        verdict = _decide(self._source, candidate, policy, request, log, deep=False)
        if not verdict.admitted:
            raise AdmissionRefused(verdict)
        self.verdict, self.sandbox = verdict, request.over(self.image.config.sandbox, candidate.spec_hosts)

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def admit(
    image: Candidate | Path,
    *,
    policy: Policy,
    home: Home,
    log: AuditLog,
    deep: bool = False,
    request: SandboxRequest = _DEFAULTS,
) -> Admitted:
    """Admit an image, in the store or outside it, or raise `AdmissionRefused`. A bare folder asks for no name."""
    candidate = image if isinstance(image, Candidate) else Candidate(image)
    with ExitStack() as stack:
        source = Source(candidate.folder, home)
        stack.callback(source.close)
        verdict = _decide(source, candidate, policy, request, log, deep)
        if not verdict.admitted:
            raise AdmissionRefused(verdict)
        admitted = Admitted(_PROOF, source, verdict, request.over(source.image.config.sandbox, candidate.spec_hosts))
        stack.pop_all()
        return admitted


def examine(image: Candidate | Path, *, policy: Policy, home: Home, log: AuditLog, deep: bool = False) -> Verdict:
    """The verdict, whichever way it goes."""
    try:
        with admit(image, policy=policy, home=home, log=log, deep=deep) as admitted:
            return admitted.verdict
    except AdmissionRefused as refusal:
        return refusal.verdict


def _decide(
    source: Source, candidate: Candidate, policy: Policy, request: SandboxRequest, log: AuditLog, deep: bool
) -> Verdict:
    draft = _Draft(policy)
    _run_checks(draft, source, candidate, request, deep)
    with draft.checking("policy"):
        log.record("admission", accelerator=request.accelerator, **draft.verdict.to_audit())
    return draft.verdict


def _run_checks(draft: "_Draft", source: Source, candidate: Candidate, request: SandboxRequest, deep: bool) -> None:
    policy, started = draft.verdict.policy, datetime.now(UTC)
    with draft.checking("signature") as report:
        draft.verdict = replace(draft.verdict, image=source.digest)
        cache = Cache(source.home, source.digest, deep)
        attestations = candidate.attestations or source.attestations_in(candidate.folder)
        check, signers = check_signers(attestations, lambda: source.config.name, candidate.name, policy, cache)
        draft.verdict = replace(draft.verdict, signers=signers)
        report(check)
        if revoked := rules.check_revocation(source.digest, policy):
            report(revoked)
            if signers:
                draft.verdict = replace(draft.verdict, config=source.config)  # The refusal can then name the image.
    if draft.failed:
        return

    with draft.checking("integrity") as report:
        image = source.image
        draft.verdict = replace(draft.verdict, manifest=image.manifest, config=image.config)
        hashed_at = source.check_bytes()
        draft.verdict = replace(draft.verdict, hashed_at=hashed_at)
        inventory = live_inventory(image, source.home, deep)  # it also ties layer digests and verity to these bytes
        size = format_size(sum(layer.size for layer in image.manifest.layers.values()))
        detail = f"all {size} match the manifest"
        if hashed_at < started:
            detail = f"{size} were hashed at {timestamp(hashed_at)}, and dm-verity has guarded the root since"
        report(Check.of("integrity", detail, [], _check_layouts(image, signers) if deep else []))
    if draft.failed:
        return

    draft.verdict = replace(draft.verdict, inventory=inventory)
    with draft.checking("sbom") as report:
        check, signers = check_sbom(image, inventory, signers, cache)
        draft.verdict = replace(draft.verdict, signers=signers)
        report(check)
        if not draft.failed:
            source.keep(signers)

    with draft.checking("models") as report:
        report(rules.check_models(inventory, policy.models))
    with draft.checking("advisories") as report:
        assessment = assess(inventory, source.home)
        draft.verdict = replace(draft.verdict, assessment=assessment)
        report(rules.check_advisories(assessment, policy.advisories, datetime.now(UTC)))
    with draft.checking("policy") as report:
        sandbox = request.over(image.config.sandbox, candidate.spec_hosts)
        denied = rules.check_sandbox(sandbox, request.accelerator, policy.sandbox)
        report(rules.check_policy(inventory, policy, denied))


def _check_layouts(image: Image, signers: Sequence[Endorsement]) -> list[str]:
    from envbuild_attest.evidence.layout import check_layout

    return [
        f"not checked: {each.signer.id} signed no in-toto layout"
        for each in signers
        if not check_layout(each.attestation, each.provenance.statement.predicate, image)
    ]


class _Draft:
    """A verdict in the making. Every check starts as not checked."""

    def __init__(self, policy: Policy) -> None:
        skipped = tuple(Check(name, "not-checked", "not checked: an earlier check failed") for name in CHECKS)
        self.verdict = Verdict(None, skipped, policy)

    @property
    def failed(self) -> bool:
        return any(check.status == "fail" for check in self.verdict.checks)

    @contextmanager
    def checking(self, name: str) -> Iterator[Callable[[Check], None]]:
        """Give the function that reports a check, and fail the check `name` on any exception."""
        try:
            yield self._report
        except Exception as error:
            code = error.code if isinstance(error, EvidenceError) else "internal-error"
            message = str(error) if isinstance(error, EnvbuildError | OSError) else repr(error)
            self._report(Check(name, "fail", message, (*self.verdict.check(name).reasons, Reason(code, message))))

    def _report(self, check: Check) -> None:
        checks = tuple(check if old.name == check.name else old for old in self.verdict.checks)
        self.verdict = replace(self.verdict, checks=checks)
