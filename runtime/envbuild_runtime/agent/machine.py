"""A running microVM. `Machine.start` is the only way to one, and it takes only an admitted image."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Self

from envbuild_attest.admission import Admitted, rules
from envbuild_core import limits, progress
from envbuild_core.errors import EnvbuildError, EvidenceError, HostError
from envbuild_core.guest_layout import USER_ID
from envbuild_core.home import Home
from envbuild_core.image.manifest import SandboxDefaults
from envbuild_core.text import printable
from envbuild_runtime.agent import defaults, proxy_port
from envbuild_runtime.agent.process import Process
from envbuild_runtime.errors import GuestError
from envbuild_runtime.isolation import snapshots
from envbuild_runtime.isolation.qemu import accelerator, instance
from envbuild_runtime.isolation.qemu.command_line import Plan, Resources
from envbuild_runtime.isolation.qemu.instance import Instance

__all__ = ["BASE_ENV", "Machine", "Process", "Resources"]

BASE_ENV: Mapping[str, str] = MappingProxyType(
    {
        "PATH": "/opt/venv/bin:/node_modules/.bin:/opt/nix/bin:"
        "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin:" + defaults.PROGRAMS,
        "GIT_CONFIG_SYSTEM": defaults.GIT_CONFIG,
        "HOME": "/home/sandbox",
        "USER": "sandbox",
        "LOGNAME": "sandbox",
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
    }
)


class Machine:
    """Any thread may use it. Once the guest stops or breaks the protocol, every use raises `GuestError`."""

    def __init__(self, running: Instance, stack: ExitStack, *, restored: bool) -> None:
        self.accelerator = running.plan.accelerator
        self.resources = running.plan.resources
        self.restored = restored
        """Whether it started without a boot."""
        self._instance, self._channel, self._stack = running, running.channel, stack
        self._lock = threading.RLock()

    @classmethod
    def start(cls, admitted: Admitted, resources: Resources | None = None, *, home: Home, cold: bool = False) -> Self:
        """Restore the image's snapshot, making one first if need be. `cold` boots, and neither uses nor makes one.

        `resources` default to those that were admitted. The machine does not need `admitted` to stay open.
        """
        if not isinstance(admitted, Admitted):
            raise TypeError("only an admitted image can boot")
        resources = resources or Resources(admitted.sandbox.cpus, admitted.sandbox.memory, admitted.sandbox.disk)
        plan = Plan(resources, accelerator.choose(home), admitted.image.config.verity)
        resources.check()
        if refusal := _refusal(admitted, plan):
            raise HostError(refusal)
        try:
            machine = cls._start(admitted, plan, home, cold)
        except GuestError as error:
            emulated = replace(plan, accelerator=accelerator.EMULATION)
            if plan != emulated and accelerator.has_worked(home):
                error.hint = (
                    error.hint or f"KVM has worked on this host, so try again; {accelerator.how_to_emulate(home)}"
                )
            if plan == emulated or not accelerator.may_fall_back(home) or _refusal(admitted, emulated):
                raise
        else:
            if plan.accelerator == accelerator.KVM:
                accelerator.record_kvm_success(home)
            return machine
        machine = cls._start(admitted, emulated, home, cold)
        accelerator.record_kvm_failure(home)  # only now is it clear that the image was not at fault
        return machine

    @classmethod
    def _start(cls, admitted: Admitted, plan: Plan, home: Home, cold: bool) -> Self:
        title = f"Booting {admitted.image.config.name}"
        if not cold:
            snapshot = snapshots.Snapshot(home, admitted.image.digest, plan)
            if machine := cls._restore(admitted, plan, snapshot):
                return machine
            with snapshots.lock(home, admitted.image.digest):
                if machine := cls._restore(admitted, plan, snapshot):
                    return machine
                with progress.step(f"{title} for the first time"):
                    failure = instance.make_snapshot(admitted, plan, home, snapshot)
            if failure:
                progress.warn(f"cannot save a snapshot, so this sandbox boots afresh: {failure}")
            elif machine := cls._restore(admitted, plan, snapshot):
                machine.restored = False
                return machine
        with ExitStack() as stack, progress.step(title):
            return cls(instance.boot(stack, admitted, plan, home), stack.pop_all(), restored=False)

    @classmethod
    def _restore(cls, admitted: Admitted, plan: Plan, snapshot: snapshots.Snapshot) -> Self | None:
        try:
            with ExitStack() as stack:
                running = instance.restore(stack, admitted, plan, snapshot)
                return cls(running, stack.pop_all(), restored=True) if running else None
        except (EvidenceError, GuestError) as error:
            progress.warn(f"dropped a snapshot that could not be restored: {error.message}")
            snapshot.drop()
            return None

    @property
    def running(self) -> bool:
        """False once the machine is closed or has stopped. A paused machine counts as running."""
        return self._channel.failure is None

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that started the machine."""
        return self._channel.is_inherited

    def check_process(self) -> None:
        """Raise in a forked child, where waiting for the machine would never end."""
        self._channel.check_process()

    def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] = BASE_ENV,
        cwd: str = "/workspace",
        terminal: tuple[int, int] | None = None,
        timeout: float | None = None,
        inspect: bool = False,
        user: int = USER_ID,
    ) -> Process:
        """Start a command as `user`, with exactly the variables `env`, whose PATH finds the program.

        `terminal` is rows and columns. After `timeout` seconds the command's whole tree is killed. With `inspect` it
        may read any file, and other commands cannot trace it.
        """
        self._check_awake()
        return Process(
            self._channel, argv, env=env, cwd=cwd, terminal=terminal, timeout=timeout, inspect=inspect, user=user
        )

    def kill_all(self) -> None:
        """End every process of the sandbox's user, and wait until they are gone."""
        self._check_awake()
        self._channel.call("kill", command=None).result()

    def changed_paths(self) -> list[str]:
        """Every file and link that was written or removed since boot, as the guest reports it: absolute and sorted.

        Folders are not listed, but what they held or hold is.
        """
        source = Path(__file__).with_name("list_changes.py").read_text()
        process = self.spawn(["/usr/bin/python3", "-I", "-S", "-c", source], env={}, cwd="/", inspect=True)
        listing, errors = process.communicate(limit=limits.MAX_CHANGED_PATHS_BYTES)
        if status := process.wait():
            detail = printable(errors[-300:].decode(errors="replace").strip()) or f"exit status {status}"
            raise GuestError(f"the guest could not list its changed files: {detail}")
        if listing.count(0) > limits.MAX_CHANGED_PATHS:
            raise GuestError(f"the guest has changed more than {limits.MAX_CHANGED_PATHS:,} files")
        return sorted(listing.decode(errors="surrogateescape").split("\0")[:-1])

    def serve_proxy(self, handler: proxy_port.Handler) -> None:
        """Hand each connection to 127.0.0.1:3128 in the guest to `handler`, on a thread of its own. Call it once.

        The socket is closed when the handler returns. Before this call the port refuses connections.
        """
        self._check_awake()
        proxy_port.serve(self._channel, handler)

    def warm(self) -> None:
        """Run what every command needs, so that an emulator has translated it. Worth doing before a pause."""
        for argv in (["true"], ["/bin/sh", "-c", "true"]):
            self._instance.wake()
            self.spawn(argv, timeout=limits.ANSWER_SECONDS).communicate()

    def pause(self) -> None:
        """Stop the guest's CPUs, so that it costs the host none."""
        with self._lock:
            self._channel.check()
            self._channel.paused = True
            self._instance.monitor.execute("stop")

    def resume(self) -> None:
        """Carry on, with the right time."""
        with self._lock:
            self._channel.check()
            if self._channel.paused:
                self._instance.monitor.execute("cont")
                self._channel.paused = False
                self._instance.wake().result()

    def close(self) -> None:
        """End the machine and discard its disk. In a forked child this does nothing: the machine is its parent's."""
        if self.is_inherited:
            return
        self._channel.fail(GuestError("the sandbox is closed"))
        with self._lock:
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_awake(self) -> None:
        self._channel.check()
        if self._channel.paused:
            raise EnvbuildError("the machine is paused", hint="resume it first")


def _refusal(admitted: Admitted, plan: Plan) -> str | None:
    """What the policy has against a plan, which may differ from the one that admission saw."""
    size = SandboxDefaults(plan.resources.cpus, plan.resources.memory, plan.resources.disk)
    reasons = rules.check_sandbox(size, plan.accelerator, admitted.policy.sandbox)
    return "; ".join(f"{reason.code}: {reason.message}" for reason in reasons) or None
