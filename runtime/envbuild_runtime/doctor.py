"""The runtime's part of `envbuild doctor`: whether bubblewrap, QEMU and KVM work on this host."""

import re
from contextlib import closing
from pathlib import Path

from envbuild_core.errors import HostError
from envbuild_core.home import Home
from envbuild_core.maintenance import Diagnosis
from envbuild_core.settings import Settings
from envbuild_runtime.isolation import host
from envbuild_runtime.isolation.jail import Jail
from envbuild_runtime.isolation.qemu import accelerator

OLDEST_QEMU = (7, 2)


def diagnose(home: Home) -> list[Diagnosis]:
    """Try each thing that a sandbox needs, and return what was found with the fix for each problem."""
    try:
        host.check_platform()
    except HostError as error:
        return [_problem("sandbox", error)]
    confinement = _bubblewrap()
    return [confinement, _qemu(confined=confinement.status == "ok"), _kvm(home)]


def _bubblewrap() -> Diagnosis:
    try:
        _run_confined(Path("/bin/sh").resolve(), "-c", ":")
        return Diagnosis("bubblewrap", "ok", f"{host.program(host.BUBBLEWRAP)} can make namespaces")
    except HostError as error:
        return _problem("bubblewrap", error)


def _qemu(*, confined: bool) -> Diagnosis:
    try:
        program = host.program(host.QEMU)
        if not confined:
            return Diagnosis("qemu", "warn", f"{program} is there, but cannot be tried without bubblewrap")
        output = _run_confined(program, "--version")
    except HostError as error:
        return _problem("qemu", error)
    install = f"sudo apt-get install {host.PACKAGES[host.QEMU]}"
    if not (version := re.search(r"version ((\d+)\.(\d+)\S*)", output)):
        return Diagnosis("qemu", "missing", f"{program} does not run inside bubblewrap: {output}", install)
    if (int(version[2]), int(version[3])) < OLDEST_QEMU:
        oldest = ".".join(map(str, OLDEST_QEMU))
        detail = f"QEMU {version[1]} is older than {oldest}, the oldest that envbuild is tested with"
        return Diagnosis("qemu", "warn", detail, f"if sandboxes do not start, install QEMU {oldest} or later")
    return Diagnosis("qemu", "ok", f"QEMU {version[1]}")


def _kvm(home: Home) -> Diagnosis:
    wanted = Settings.load(home).accelerator
    if wanted == accelerator.EMULATION:
        return Diagnosis("kvm", "warn", "the settings ask for emulation", 'set accelerator = "auto" in settings.toml')
    if not (problem := accelerator.kvm_problem(home if wanted == "auto" else None)):
        return Diagnosis("kvm", "ok", f"{accelerator.DEVICE} opens, and the CPU offers virtualisation")
    if wanted == accelerator.KVM or accelerator.has_worked(home):
        return _problem("kvm", problem)
    return Diagnosis("kvm", "warn", f"sandboxes are emulated: {problem.message}", problem.hint)


def _run_confined(program: Path, *arguments: str) -> str:
    """Run a program in the same jail that QEMU gets, and return its output."""
    with closing(Jail("QEMU", program, arguments, ())) as jail:
        jail.wait(60)
    return jail.output


def _problem(name: str, error: HostError) -> Diagnosis:
    return Diagnosis(name, "missing", error.message, error.hint)
