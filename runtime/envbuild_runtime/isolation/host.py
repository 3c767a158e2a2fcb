"""What an isolation needs to know about this host: its platform, its programs, its memory and its CPU."""

import os
import platform
import shutil
from functools import cache
from pathlib import Path

from envbuild_attest.admission import SandboxGrant
from envbuild_core import limits
from envbuild_core.errors import HostError, InputError
from envbuild_core.parsing.units import format_size
from envbuild_core.platform import PLATFORM

QEMU = PLATFORM.qemu
BUBBLEWRAP = "bwrap"
PACKAGES = {QEMU: "qemu-system-x86", BUBBLEWRAP: "bubblewrap"}
"""The Debian package that provides each program."""


def check_platform() -> None:
    """Raise `HostError` unless this host can run the images that envbuild builds."""
    if not PLATFORM.is_host():
        raise HostError(
            f"sandboxes run only on {PLATFORM.description}, and this is {platform.system()} on {platform.machine()}",
            hint="run them on such a machine; `envbuild verify`, `sbom` and `log` work here",
        )


def check_size(grant: SandboxGrant) -> None:
    """Raise `InputError` if no guest of this size can work on this host, whatever the policy allows."""
    host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name, value, least, most, show in (
        ("cpus", grant.cpus, 1, limits.MAX_CPUS, str),
        ("memory", grant.memory, limits.MIN_MEMORY_BYTES, host_memory, format_size),
        ("disk", grant.disk, limits.MIN_DISK_BYTES, limits.MAX_DISK_BYTES, format_size),
    ):
        if not least <= value <= most:
            raise InputError(
                f"a sandbox's {name} must be from {show(least)} to {show(most)} on this host, not {show(value)}",
                hint=f"set it with --{name}",
            )


def program(name: str) -> Path:
    """Return the real path of one of the programs in `PACKAGES`, or raise a `HostError` that says how to install it."""
    path = shutil.which(name)
    if not path:
        raise HostError(f"{name} is not installed", hint=f"sudo apt-get install {PACKAGES[name]}")
    return Path(path).resolve()


@cache
def cpu() -> dict[str, str]:
    """Return the fields of the first processor in /proc/cpuinfo."""
    fields = {}
    with open("/proc/cpuinfo") as file:
        for line in file:
            if not line.strip():
                break
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    return fields


def clock_megahertz() -> int:
    """Return the rate of the CPU's time-stamp counter.

    BogoMIPS is twice that rate, and is preferred because `cpu MHz` changes with the load.
    """
    bogomips = float(cpu().get("bogomips", 0))
    return round(bogomips / 2 if bogomips else float(cpu()["cpu MHz"]))
