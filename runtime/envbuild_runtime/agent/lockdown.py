"""What the host has a new guest do to itself before any command runs: limits, kernel settings and a seccomp filter."""

import errno
import struct

from envbuild_core import limits
from envbuild_core.limits import MIB

_AGENT_MEMORY_BYTES = 32 * MIB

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

# x86-64 system calls, by name and number
_FORBIDDEN = {
    "mounts": {"pivot_root": 155, "chroot": 161, "mount": 165, "umount2": 166, "open_tree": 428, "move_mount": 429}
    | {"fsopen": 430, "fsconfig": 431, "fsmount": 432, "fspick": 433, "mount_setattr": 442, "open_tree_attr": 467},
    "the machine": {"acct": 163, "swapon": 167, "swapoff": 168, "reboot": 169, "iopl": 172, "ioperm": 173},
    "kernel code": {"init_module": 175, "delete_module": 176, "kexec_load": 246, "finit_module": 313}
    | {"kexec_file_load": 320, "bpf": 321},
    "namespaces": {"unshare": 272, "setns": 308},
    "wide kernel interfaces": {"syslog": 103, "quotactl": 179, "add_key": 248, "request_key": 249, "keyctl": 250}
    | {"perf_event_open": 298, "open_by_handle_at": 304, "userfaultfd": 323, "quotactl_fd": 443}
    | {"io_uring_setup": 425, "io_uring_enter": 426, "io_uring_register": 427},
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE = 0, 4
_X86_64, _X32 = 0xC000003E, 0x40000000
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


def settings(available_memory: int) -> list[tuple[str, str]]:
    """Paths and what to write to them. Commands share one control group, which leaves the agent room to work."""
    return [
        ("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"),
        # Each command gets an equal share of the CPUs, so that a busy one cannot hold up the saving of its work.
        ("/sys/fs/cgroup/sandbox/cgroup.subtree_control", "+cpu"),
        ("/sys/fs/cgroup/sandbox/memory.max", str(available_memory - _AGENT_MEMORY_BYTES)),
        ("/sys/fs/cgroup/sandbox/pids.max", str(limits.MAX_GUEST_TASKS)),
        *((f"/proc/sys/{name}", str(value)) for name, value in _KERNEL_SETTINGS.items()),
    ]


def seccomp_filter() -> bytes:
    """A BPF program that answers EPERM to the forbidden calls, and to every call through a 32-bit interface."""
    numbers = [number for group in _FORBIDDEN.values() for number in group.values()]
    tests = [(_IF_AT_LEAST, _X32), *((_IF_EQUAL, number) for number in numbers)]
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, len(tests) + 2, _X86_64),
        (_LOAD, 0, 0, _NUMBER),
        *((test, len(tests) - at, 0, value) for at, (test, value) in enumerate(tests)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _DENY),
    ]
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in program)
