"""Admission, top to bottom. It uses no network, and any exception on the way is a refusal.

1. Enough signers' bundles verify, with the right payload type, predicate type and subject.
2. Every byte of the image matches the manifest.
3. The inventory derived from those bytes equals the signed SBOM.
4. Today's policy, advisories and revocations hold for that inventory.
5. The verdict goes to the audit log.

Each of the first three runs only when the ones before it passed, so nothing unsigned is copied or scanned.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from envbuild_attest.admission import rules
from envbuild_attest.admission.cache import Cache
from envbuild_attest.admission.inventory import check_sbom, live_inventory
from envbuild_attest.admission.rules import SandboxRequest
from envbuild_attest.admission.signers import Endorsement, check_signers
from envbuild_attest.admission.source import Source
from envbuild_attest.admission.verdict import CHECKS, AdmissionRefused, Check, Reason, Verdict
from envbuild_attest.advisories.database import assess
from envbuild_attest.policy import Policy
from envbuild_core.audit import AuditLog
from envbuild_core.errors import EnvbuildError, EvidenceError
from envbuild_core.home import Home
from envbuild_core.image import Image
from envbuild_core.units import format_size

_PROOF = object()
_DEFAULTS = SandboxRequest()


class Admitted:
    """An open image that passed admission, and the only thing that the runtime will boot. `admit` makes it."""

    def __init__(self, proof: object, source: Source, verdict: Verdict, request: SandboxRequest) -> None:
        if proof is not _PROOF or not verdict.admitted:
            raise TypeError("only admission makes an Admitted")
        self._source = source
        self._request = request
        self.image = source.image
        self.verdict = verdict
        self.sandbox = request.over(self.image.config.sandbox)

    @property
    def policy(self) -> Policy:
        return self.verdict.policy

    def renew(self, *, policy: Policy, log: AuditLog, request: SandboxRequest | None = None) -> None:
        """Admit again under today's policy, for a guest that already runs. dm-verity stands in for step 2."""
        request = request or self._request
        verdict = _decide(self._source, policy, request, log, deep=False)
        if not verdict.admitted:
            raise AdmissionRefused(verdict)
        self.verdict, self.sandbox = verdict, request.over(self.image.config.sandbox)

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def admit(
    folder: Path, *, policy: Policy, home: Home, log: AuditLog, deep: bool = False, request: SandboxRequest = _DEFAULTS
) -> Admitted:
    """Admit the image in `folder`, in the store or outside it, or raise `AdmissionRefused`."""
    with ExitStack() as stack:
        source = Source(folder, home)
        stack.callback(source.close)
        verdict = _decide(source, policy, request, log, deep)
        if not verdict.admitted:
            raise AdmissionRefused(verdict)
        stack.pop_all()
        return Admitted(_PROOF, source, verdict, request)


def examine(folder: Path, *, policy: Policy, home: Home, log: AuditLog, deep: bool = False) -> Verdict:
    """The verdict, whichever way it goes."""
    try:
        with admit(folder, policy=policy, home=home, log=log, deep=deep) as admitted:
            return admitted.verdict
    except AdmissionRefused as refusal:
        return refusal.verdict


def _decide(source: Source, policy: Policy, request: SandboxRequest, log: AuditLog, deep: bool) -> Verdict:
    draft = _Draft(policy)
    _run_checks(draft, source, policy, request, deep)
    with draft.checking("policy"):
        log.record("admission", accelerator=request.accelerator, **draft.verdict.to_audit())
    return draft.verdict


def _run_checks(draft: "_Draft", source: Source, policy: Policy, request: SandboxRequest, deep: bool) -> None:
    with draft.checking("signature") as report:
        draft.verdict = replace(draft.verdict, image=source.digest)
        cache = Cache(source.home, source.digest, deep)
        check, signers = check_signers(source.attestations, lambda: source.signed_name, policy, cache)
        draft.verdict = replace(draft.verdict, signers=signers)
        report(check)
    if draft.failed:
        return

    with draft.checking("integrity") as report:
        image = source.image
        draft.verdict = replace(draft.verdict, manifest=image.manifest, config=image.config)
        if not image.checked:
            image.check_chunks()
        inventory = live_inventory(image, source.home, deep)  # it also ties layer digests and verity to these bytes
        size = format_size(sum(layer.size for layer in image.manifest.layers.values()))
        warnings = _check_layouts(image, signers) if deep else []
        report(Check.of("integrity", f"all {size} match the manifest", [], warnings))
    if draft.failed:
        return

    draft.verdict = replace(draft.verdict, inventory=inventory)
    with draft.checking("sbom") as report:
        report(check_sbom(image, inventory, signers, cache))
        if not draft.failed:
            source.keep(signers)

    with draft.checking("models") as report:
        report(rules.check_models(inventory, policy.models))
    with draft.checking("advisories") as report:
        assessment = assess(inventory, source.home)
        draft.verdict = replace(draft.verdict, assessment=assessment)
        report(rules.check_advisories(assessment, policy.advisories, datetime.now(UTC)))
    with draft.checking("policy") as report:
        denied = rules.check_sandbox(request.over(image.config.sandbox), request.accelerator, policy.sandbox)
        report(rules.check_policy(image.digest, inventory, policy, denied))


def _check_layouts(image: Image, signers: Sequence[Endorsement]) -> list[str]:
    from envbuild_attest.layout import check_layout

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
