"""What a machine needs from this host: the platform, its programs, and facts about its CPU."""

import os
import platform
import shutil
import sys
from functools import cache
from pathlib import Path

from envbuild_core.errors import HostError

QEMU = "qemu-system-x86_64"
BUBBLEWRAP = "bwrap"
PACKAGES = {QEMU: "qemu-system-x86", BUBBLEWRAP: "bubblewrap"}


def check_platform() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise HostError(
            f"sandboxes run only on x86-64 Linux, and this is {platform.system()} on {platform.machine()}",
            hint="run them on such a machine; `envbuild verify`, `sbom` and `log` work here",
        )


def program(name: str) -> Path:
    if not (path := shutil.which(name)):
        raise HostError(f"{name} is not installed", hint=f"sudo apt-get install {PACKAGES[name]}")
    return Path(path).resolve()


def memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def cpu() -> dict[str, str]:
    """The first processor's entry in /proc/cpuinfo."""
    facts = {}
    with open("/proc/cpuinfo") as file:
        while (line := file.readline()).strip():
            name, _, value = line.partition(":")
            facts[name.strip()] = value.strip()
    return facts


def clock_megahertz() -> int:
    """The rate of the time-stamp counter. BogoMIPS is twice that, while `cpu MHz` moves with the load."""
    return round(float(cpu().get("bogomips", 0)) / 2 or float(cpu()["cpu MHz"]))
