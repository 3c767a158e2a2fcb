"""What admission found."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from envbuild_core.errors import EnvbuildError
from envbuild_core.parsing.units import timestamp

if TYPE_CHECKING:
    from envbuild_attest.admission.signers import Endorsement
    from envbuild_attest.advisories.database import Assessment
    from envbuild_attest.policy.model import Policy
    from envbuild_attest.scan.inventory import Inventory
    from envbuild_core.image.manifest import ImageConfig, Manifest

CHECKS = ("signature", "integrity", "sbom", "models", "advisories", "policy")

Status = Literal["pass", "fail", "warn", "not-checked"]


@dataclass(frozen=True)
class Reason:
    code: str
    message: str


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    warnings: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, name: str, detail: str, reasons: list[Reason], warnings: list[str]) -> "Check":
        """A check that ran: it fails on any reason, and otherwise warns on any warning."""
        status: Status = "fail" if reasons else "warn" if warnings else "pass"
        return cls(name, status, detail, tuple(dict.fromkeys(reasons)), tuple(dict.fromkeys(warnings)))


@dataclass(frozen=True)
class Verdict:
    """The six checks, and the evidence that they established. What admission did not reach is None."""

    image: str | None
    checks: tuple[Check, ...]
    policy: "Policy" = field(repr=False)
    signers: tuple["Endorsement", ...] = field(default=(), repr=False)
    manifest: "Manifest | None" = field(default=None, repr=False)
    config: "ImageConfig | None" = field(default=None, repr=False)
    inventory: "Inventory | None" = field(default=None, repr=False)
    assessment: "Assessment | None" = field(default=None, repr=False)
    hashed_at: datetime | None = None
    """When every byte was hashed. For a sandbox from a pool, that was when its machine started."""

    @property
    def admitted(self) -> bool:
        """No check failed, and only the advisories may have gone unchecked."""
        return all(
            check.status in ("pass", "warn") or (check.name, check.status) == ("advisories", "not-checked")
            for check in map(self.check, CHECKS)
        )

    @property
    def name(self) -> str | None:
        return self.config.name if self.config else None

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return tuple(reason for check in self.checks for reason in check.reasons)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for check in self.checks for warning in check.warnings)

    def check(self, name: str) -> Check:
        return next(check for check in self.checks if check.name == name)

    def to_json(self) -> dict[str, Any]:
        return {
            "admitted": self.admitted,
            "image": self.image,
            "name": self.name,
            "signers": [asdict(endorsement.signer) for endorsement in self.signers],
            "checks": [{"name": c.name, "status": c.status, "detail": c.detail} for c in self.checks],
            "reasons": [asdict(reason) for reason in self.reasons],
            "warnings": list(self.warnings),
            "hashed_at": self.hashed_at and timestamp(self.hashed_at),
        }

    def to_audit(self) -> dict[str, Any]:
        return {
            "admitted": self.admitted,
            "image": self.image,
            "name": self.name,
            "signers": list(dict.fromkeys(endorsement.signer.id for endorsement in self.signers)),
            "policy": self.policy.digest,
            "policy_files": {str(path): digest for path, digest in self.policy.files.items()},
            "hashed_at": self.hashed_at and timestamp(self.hashed_at),
            "advisories": self.assessment.digest if self.assessment else None,
            "checks": {check.name: check.status for check in self.checks},
            "reasons": [asdict(reason) for reason in self.reasons],
        }


class AdmissionRefused(EnvbuildError):
    """The image may not boot. Each of `reasons` has a `code` and a `message`."""

    exit_status = 3

    def __init__(self, verdict: Verdict) -> None:
        lines = [f"{reason.code}: {reason.message}" for reason in verdict.reasons]
        super().__init__("\n".join([f"refused {verdict.name or verdict.image or 'the image'}", *lines]))
        self.verdict = verdict
        self.reasons = verdict.reasons
