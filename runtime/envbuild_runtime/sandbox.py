"""Admission followed by a boot, which is how every sandbox and every pooled machine starts."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from envbuild._images.refs import ImageRef, settle_name
from envbuild._sandbox.options import Setup
from envbuild_attest.admission import Admitted, Candidate, admit
from envbuild_attest.admission.rules import SandboxRequest
from envbuild_attest.policy.model import load_policy
from envbuild_core.audit.log import AuditLog
from envbuild_core.home import Home
from envbuild_runtime.agent.machine import Machine
from envbuild_runtime.isolation.qemu import accelerator


def new_sandbox_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class Launched:
    """A running machine, and the admission that keeps its image from `gc`."""

    id: str
    admitted: Admitted
    machine: Machine

    @classmethod
    def start(cls, ref: ImageRef, setup: Setup, home: Home, sandbox_id: str) -> "Launched":
        policy = load_policy(setup.policy, home)
        candidate = ref.locate(home)
        request = _request(setup, accelerator.choose(home))
        with ExitStack() as stack:
            admitted = admit(candidate, policy=policy, home=home, log=_log(home, sandbox_id, setup), request=request)
            stack.enter_context(admitted)
            settle_name(candidate, admitted.verdict, home)
            launched = cls(sandbox_id, admitted, Machine.start(admitted, home=home, cold=setup.cold))
            stack.pop_all()
            return launched

    def renew(self, candidate: Candidate, setup: Setup, home: Home) -> None:
        """Judge the waiting machine as a fresh start would: by today's signatures, policy and advisories."""
        request = _request(setup, self.machine.accelerator)
        policy = load_policy(setup.policy, home)
        self.admitted.renew(candidate, policy=policy, log=_log(home, self.id, setup), request=request)

    def log(self, setup: Setup, home: Home) -> AuditLog:
        """The log for what happens in this sandbox."""
        facts = self.admitted.verdict.to_audit()
        shared = {key: facts[key] for key in ("image", "name", "signers", "policy", "policy_files", "advisories")}
        return _log(home, self.id, setup).bind(**shared, accelerator=self.machine.accelerator)

    def close(self) -> None:
        try:
            self.machine.close()
        finally:
            self.admitted.close()


def _request(setup: Setup, accelerator: str) -> SandboxRequest:
    hosts = setup.allow_hosts + tuple(secret.partition("@")[2] for secret in setup.secrets)
    return SandboxRequest(setup.cpus, setup.memory, setup.disk, hosts, accelerator)


def _log(home: Home, sandbox_id: str, setup: Setup) -> AuditLog:
    return AuditLog(home.audit_log, {"sandbox": sandbox_id, "labels": setup.labels})
