"""The restrictions that the host sends to a newly booted guest: resource limits, kernel settings and a seccomp filter.

The agent applies them before any command runs. They come from the host and not from the image, so that a newer envbuild
can tighten them for an image that is already built.
"""

import errno
import struct

from envbuild_core import limits
from envbuild_core.limits import MIB

_AGENT_MEMORY_BYTES = 32 * MIB

# Files under /proc/sys, and their values.
_KERNEL_SETTINGS = {
    "kernel/modules_disabled": 1,
    "kernel/dmesg_restrict": 1,
    "kernel/kptr_restrict": 2,
    "user/max_user_namespaces": 0,
    "fs/inotify/max_queued_events": 65536,
    "fs/inotify/max_user_watches": 1048576,
    "fs/protected_hardlinks": 1,
    "fs/protected_symlinks": 1,
    "net/ipv4/ip_unprivileged_port_start": 0,
}

# The system calls that nothing in the guest may make, with their numbers on x86-64.
_FORBIDDEN = {
    # Mounts and the root.
    "pivot_root": 155,
    "chroot": 161,
    "mount": 165,
    "umount2": 166,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "fspick": 433,
    "mount_setattr": 442,
    "open_tree_attr": 467,
    # Control of the machine.
    "acct": 163,
    "swapon": 167,
    "swapoff": 168,
    "reboot": 169,
    "iopl": 172,
    "ioperm": 173,
    # Loading code into the kernel.
    "init_module": 175,
    "delete_module": 176,
    "kexec_load": 246,
    "finit_module": 313,
    "kexec_file_load": 320,
    "bpf": 321,
    # Namespaces.
    "unshare": 272,
    "setns": 308,
    # Interfaces that expose much of the kernel to attack.
    "syslog": 103,
    "quotactl": 179,
    "add_key": 248,
    "request_key": 249,
    "keyctl": 250,
    "perf_event_open": 298,
    "open_by_handle_at": 304,
    "userfaultfd": 323,
    "quotactl_fd": 443,
    "io_uring_setup": 425,
    "io_uring_enter": 426,
    "io_uring_register": 427,
}

# The opcodes of classic BPF.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
# Offsets in the kernel's `struct seccomp_data`.
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_AUDIT_ARCH_X86_64 = 0xC000003E
_FIRST_X32_NUMBER = 0x40000000
_ALLOW = 0x7FFF0000  # SECCOMP_RET_ALLOW
_DENY = 0x00050000 | errno.EPERM  # SECCOMP_RET_ERRNO


def settings(available_memory: int) -> list[tuple[str, str]]:
    """Return the files that the agent must write, in order, and the text for each.

    All commands are below the control group `sandbox`. Its memory limit is a little under the guest's
    `available_memory`, in bytes, so that the agent can still work when the commands have used all of theirs.
    """
    return [
        ("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"),
        # Each command gets an equal share of the CPUs, so that a busy one cannot delay saving the workspace.
        ("/sys/fs/cgroup/sandbox/cgroup.subtree_control", "+cpu"),
        ("/sys/fs/cgroup/sandbox/memory.max", str(available_memory - _AGENT_MEMORY_BYTES)),
        ("/sys/fs/cgroup/sandbox/pids.max", str(limits.MAX_GUEST_TASKS)),
        *((f"/proc/sys/{name}", str(value)) for name, value in _KERNEL_SETTINGS.items()),
    ]


def seccomp_filter() -> bytes:
    """Return a BPF program that fails the forbidden calls with EPERM, and every call through a 32-bit interface too."""
    tests = [(_IF_AT_LEAST, _FIRST_X32_NUMBER), *((_IF_EQUAL, number) for number in _FORBIDDEN.values())]
    # An instruction is an opcode, how many instructions to skip if its test is true, how many if it is false, and an
    # operand. Every skip here lands on the last instruction.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_IF_EQUAL, 0, len(tests) + 2, _AUDIT_ARCH_X86_64),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        *((opcode, len(tests) - index, 0, operand) for index, (opcode, operand) in enumerate(tests)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _DENY),
    ]
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in program)
