"""Choosing the isolation for a new sandbox. This is the only module that names the implementations."""

from envbuild_core.home import Home
from envbuild_runtime.isolation.protocol import Isolation
from envbuild_runtime.isolation.qemu import accelerator
from envbuild_runtime.isolation.qemu.microvm import QemuIsolation


def choose_isolation(home: Home) -> Isolation:
    """Return the isolation that this host and its settings call for, or raise `HostError` if none can work here."""
    return QemuIsolation(home, accelerator.choose(home))
