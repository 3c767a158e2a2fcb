"""One run of QEMU, brought as far as a guest that takes commands: by a boot, or from a snapshot."""

import os
import socket
import time
from contextlib import ExitStack
from typing import BinaryIO

from envbuild_attest.admission import Admitted
from envbuild_core import limits
from envbuild_core.home import Home
from envbuild_core.image.manifest import INITRD, KERNEL, ROOTFS, VERITY
from envbuild_core.parsing.documents import member
from envbuild_runtime.agent import defaults, lockdown
from envbuild_runtime.agent.channel import Call, Channel
from envbuild_runtime.agent.process import Process
from envbuild_runtime.errors import GuestError
from envbuild_runtime.isolation import host, sealed, snapshots
from envbuild_runtime.isolation.jail import Jail
from envbuild_runtime.isolation.qemu import command_line
from envbuild_runtime.isolation.qemu.accelerator import KVM
from envbuild_runtime.isolation.qemu.monitor import Monitor

# Programs that most sandboxes run. Having run once, they are in the snapshot's memory, already verified.
_COMMON = (
    ("/bin/sh", "-c", "/bin/true"),
    ("/usr/bin/python3", "-I", "-S", "-c", "import os"),
)


class Instance:
    """Closing `stack` ends QEMU and frees all that it held."""

    def __init__(
        self,
        stack: ExitStack,
        admitted: Admitted,
        plan: command_line.Plan,
        *,
        disk: BinaryIO,
        boot: tuple[int, int] | None,
        memory: BinaryIO | None,
    ) -> None:
        if not isinstance(admitted, Admitted):
            raise TypeError("only an admitted image can boot")
        self.plan = plan
        root, hashes = admitted.image.fileno(ROOTFS), admitted.image.fileno(VERITY)
        with ExitStack() as theirs:
            (channel, their_channel), (monitor, their_monitor) = (_pair(stack, theirs) for _ in range(2))
            fds = command_line.Descriptors(
                root, hashes, disk.fileno(), their_channel, their_monitor, boot, memory.fileno() if memory else None
            )
            jail = Jail(
                host.program(host.QEMU), command_line.arguments(plan, fds), fds.all(), kvm=plan.accelerator == KVM
            )
            stack.callback(jail.close)
        self.monitor = Monitor(monitor, jail)
        stack.callback(self.monitor.close)
        self.channel = Channel(channel, jail, greets=boot is not None)
        stack.callback(self.channel.close)

    def wake(self) -> Call:
        """Give the guest the time and fresh randomness. It takes calls in order, so none can come before this."""
        return self.channel.call("wake", nanoseconds=time.time_ns(), entropy=os.urandom(64).hex())


def boot(stack: ExitStack, admitted: Admitted, plan: command_line.Plan, home: Home) -> Instance:
    with snapshots.new_disk(home, plan.disk) as disk:
        return _boot(stack, admitted, plan, disk, None)


def make_snapshot(
    admitted: Admitted, plan: command_line.Plan, home: Home, snapshot: snapshots.Snapshot
) -> Exception | None:
    """Boot a machine only to save it. A failure to boot is raised, and a failure to save is returned."""
    with (
        sealed.memory_file("memory", plan.memory) as memory,
        sealed.memory_file("state") as state,
        snapshots.new_disk(home, plan.disk) as disk,
        ExitStack() as stack,
    ):
        instance = _boot(stack, admitted, plan, disk, memory)
        for argv in _COMMON:
            Process(instance.channel, argv, env={}, cwd="/", timeout=limits.ANSWER_SECONDS).communicate()
        instance.channel.call("kill", command=None).result()
        try:
            instance.monitor.save(state.fileno())
            stack.close()
            snapshot.save(memory, state, disk)
        except (GuestError, OSError) as error:
            return error
    return None


def restore(
    stack: ExitStack, admitted: Admitted, plan: command_line.Plan, snapshot: snapshots.Snapshot
) -> Instance | None:
    """None if there is no snapshot."""
    if not (parts := snapshot.load(stack)):
        return None
    memory, state, disk = parts
    with state, disk:
        instance = Instance(stack, admitted, plan, disk=disk, boot=None, memory=memory)
        instance.monitor.load(state.fileno())
    instance.wake().result()
    return instance


def _boot(
    stack: ExitStack, admitted: Admitted, plan: command_line.Plan, disk: BinaryIO, memory: BinaryIO | None
) -> Instance:
    with sealed.sealed_layer(admitted.image, KERNEL) as kernel, sealed.sealed_layer(admitted.image, INITRD) as initrd:
        instance = Instance(stack, admitted, plan, disk=disk, boot=(kernel.fileno(), initrd.fileno()), memory=memory)
    channel = instance.channel
    greeting = channel.greeting(limits.KVM_BOOT_SECONDS if plan.accelerator == KVM else limits.BOOT_SECONDS)
    channel.call("write", files=lockdown.settings(member(greeting, "memory", int, "the guest's greeting"))).result()
    channel.call("confine", program=lockdown.seccomp_filter().hex()).result()
    instance.wake().result()
    defaults.install(channel)
    return instance


def _pair(ours: ExitStack, theirs: ExitStack) -> tuple[socket.socket, int]:
    mine, other = socket.socketpair()
    return ours.enter_context(mine), theirs.enter_context(other).fileno()
