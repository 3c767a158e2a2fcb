"""What a caller asks of admission for its sandbox, and what admission grants."""

from dataclasses import dataclass
from typing import Protocol


class RequestedAccess(Protocol):
    """The part of the runtime's `SandboxRequest` that a policy can limit. None means the image's signed default."""

    @property
    def cpus(self) -> int | None:
        """The number of virtual CPUs."""

    @property
    def memory(self) -> int | None:
        """The size of the memory, in bytes."""

    @property
    def disk(self) -> int | None:
        """The size of the writable disk, in bytes."""

    @property
    def hosts(self) -> tuple[str, ...]:
        """The host patterns to allow in addition to the image's own."""


@dataclass(frozen=True)
class SandboxGrant:
    """The size and the network access that admission has approved. The runtime starts exactly this."""

    cpus: int
    memory: int
    disk: int
    allow_hosts: tuple[str, ...] = ()
    requires_kvm: bool = False
    """Whether the policy forbids emulation, so that a boot that fails under KVM may not be tried again without it."""
