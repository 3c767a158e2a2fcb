"""QEMU's command line. This only builds text, and none of it comes from a user: files are given as descriptors."""

from dataclasses import dataclass

from envbuild_core import limits
from envbuild_core.errors import InputError
from envbuild_core.image.manifest import Verity
from envbuild_core.limits import MIB
from envbuild_core.parsing.units import format_size
from envbuild_runtime.isolation import host
from envbuild_runtime.isolation.qemu.accelerator import KVM

# QEMU 7.2 computes wrong results with AVX2. It emulates `rep movsb` a byte at a time, so ERMS and FSRM, which
# recommend that, halve the speed of copying. Five-level paging and protection keys only add work.
_EMULATED_CPU = "max,-avx2,-erms,-fsrm,-la57,-pku"
# QEMU puts the initrd at the very top of memory, where newer builds of its default firmware keep ACPI's tables.
_FIRMWARE = "qboot.rom"
_SECCOMP = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 reboot=t hostname=sandbox pci=off i8042.noaux i8042.nokbd no_timer_check "
    "cryptomgr.notests swiotlb=noforce audit=0 nowatchdog psi=0 lsm=landlock,yama"
)
# An emulated kernel cannot calibrate its clock, and an emulated CPU does not speculate. Code that stays at one
# address is translated only once, which halves the cost of starting a program.
_EMULATED_KERNEL_OPTIONS = "tsc_early_khz={megahertz}000 tsc=reliable mitigations=off init_on_alloc=0 norandmaps"


@dataclass(frozen=True)
class Resources:
    """A machine's size, with memory and disk in bytes. It gets whole MiB of each, rounded down."""

    cpus: int
    memory: int
    disk: int

    def check(self) -> None:
        for name, value, least, most, show in (
            ("cpus", self.cpus, 1, limits.MAX_CPUS, str),
            ("memory", self.memory, limits.MIN_MEMORY_BYTES, host.memory(), format_size),
            ("disk", self.disk, limits.MIN_DISK_BYTES, limits.MAX_DISK_BYTES, format_size),
        ):
            if not least <= value <= most:
                raise InputError(
                    f"a sandbox's {name} must be from {show(least)} to {show(most)} on this host, not {show(value)}",
                    hint=f"set it with --{name}",
                )


@dataclass(frozen=True)
class Plan:
    """All that shapes a machine."""

    resources: Resources
    accelerator: str
    verity: Verity

    @property
    def memory(self) -> int:
        return self.resources.memory // MIB * MIB

    @property
    def disk(self) -> int:
        return self.resources.disk // MIB * MIB


@dataclass(frozen=True)
class Descriptors:
    """The files and sockets that QEMU inherits."""

    root: int
    hashes: int
    disk: int
    channel: int
    monitor: int
    boot: tuple[int, int] | None
    """The kernel and the initrd. Without them QEMU waits for a snapshot's state."""
    memory: int | None = None
    """The guest's memory: written to in a boot, and copied on write in a restore."""

    def all(self) -> list[int]:
        optional = [*(self.boot or ()), *([] if self.memory is None else [self.memory])]
        return [self.root, self.hashes, self.disk, self.channel, self.monitor, *optional]


def arguments(plan: Plan, fds: Descriptors) -> list[str]:
    """The arguments for a machine with no network card and no shared folder. Its console goes to stdout."""
    kvm = plan.accelerator == KVM
    memory = f"memory-backend-ram,id=ram,size={plan.memory}"
    if fds.memory is not None:
        share = "on" if fds.boot else "off"
        memory = f"memory-backend-file,id=ram,size={plan.memory},mem-path=/proc/self/fd/{fds.memory},share={share}"
    options = [
        ("-machine", "microvm,memory-backend=ram,acpi=on,rtc=on,pcie=off,usb=off,dump-guest-core=off"),
        ("-bios", _FIRMWARE),
        ("-accel", plan.accelerator),
        ("-cpu", "host" if kvm else _EMULATED_CPU),
        ("-smp", str(plan.resources.cpus)),
        ("-m", f"{plan.memory // MIB}M"),
        ("-object", memory),
        ("-sandbox", _SECCOMP),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-global", "virtio-mmio.force-legacy=false"),
        *_drive(1, "root", fds.root, "readonly=on"),
        *_drive(2, "hashes", fds.hashes, "readonly=on"),
        # The first release's images fill much of the disk with zeros at boot, which must take no room on the host.
        *_drive(3, "scratch", fds.disk, "auto-read-only=off,cache=unsafe,werror=report,discard=on,detect-zeroes=unmap"),
        ("-chardev", f"socket,id=channel,fd={fds.channel}"),
        ("-device", "virtio-serial-device,max_ports=2"),
        ("-device", "virtserialport,chardev=channel,nr=1"),
        ("-chardev", f"socket,id=monitor,fd={fds.monitor}"),
        ("-mon", "chardev=monitor,mode=control"),
    ]
    if fds.boot:
        kernel, initrd = (f"/proc/self/fd/{fd}" for fd in fds.boot)
        tuning = "" if kvm else _EMULATED_KERNEL_OPTIONS.format(megahertz=host.clock_megahertz())
        line = f"{_KERNEL_OPTIONS} verity_root={plan.verity.root} verity_salt={plan.verity.salt} {tuning}"
        options += [("-kernel", kernel), ("-initrd", initrd), ("-append", line.strip())]
    else:
        options.append(("-incoming", "defer"))
    return ["-nodefaults", "-no-user-config", "-no-reboot", *(word for option in options for word in option)]


def _drive(number: int, name: str, fd: int, options: str) -> list[tuple[str, str]]:
    return [
        ("-add-fd", f"fd={fd},set={number}"),
        ("-drive", f"id={name},if=none,format=raw,file=/dev/fdset/{number},file.locking=off,{options}"),
        ("-device", f"virtio-blk-device,drive={name},serial={name}"),
    ]
