"""The choice between KVM and emulation. That /dev/kvm opens does not mean that it works."""

import os
from contextlib import suppress
from pathlib import Path

from envbuild_core import progress
from envbuild_core.errors import HostError
from envbuild_core.files import write_atomic
from envbuild_core.home import Home
from envbuild_core.settings import Settings
from envbuild_runtime.isolation import host

KVM, EMULATION = "kvm", "tcg"
DEVICE = "/dev/kvm"


def choose(home: Home) -> str:
    """`kvm` or `tcg`. The first time that a home has to do without KVM, the user is told why."""
    host.check_platform()
    wanted = Settings.load(home).accelerator
    if wanted == EMULATION:
        return EMULATION
    if not (problem := kvm_problem(home if wanted == "auto" else None)):
        return KVM
    if wanted == KVM:
        problem.message = f"the settings ask for KVM, but {problem.message}"
        raise problem
    if has_worked(home):
        raise HostError(
            f"KVM has worked on this host, so sandboxes are not emulated instead, but now {problem.message}",
            hint=f"{problem.hint}; {how_to_emulate(home)}",
        )
    told = home.cache / "emulation-notice"
    if _read(told) != problem.message:
        progress.warn(f"sandboxes are emulated, which is slower and a weaker boundary than KVM: {problem.message}")
        with suppress(OSError):
            write_atomic(told, problem.message.encode())
    return EMULATION


def kvm_problem(home: Home | None) -> HostError | None:
    """Why KVM cannot be used, if it cannot. With a home, a failure that it remembers counts too."""
    if not {"vmx", "svm"} & set(host.cpu().get("flags", "").split()):
        return HostError(
            "this CPU offers no hardware virtualisation",
            hint="turn on VT-x or AMD-V in the firmware, or nested virtualisation for this virtual machine",
        )
    try:
        os.close(os.open(DEVICE, os.O_RDWR))
    except PermissionError:
        return HostError(f"you may not open {DEVICE}", hint='sudo usermod -aG kvm "$USER", then log in again')
    except OSError as error:
        return HostError(f"{DEVICE} does not open: {error.strerror}", hint="sudo modprobe kvm_intel, or kvm_amd")
    if home and _read(_failure_record(home)) == _boot_id() and not has_worked(home):
        return HostError(
            "a guest that boots under emulation did not boot under KVM",
            hint=f"remove {_failure_record(home)} to try KVM again before the next reboot",
        )
    return None


def may_fall_back(home: Home) -> bool:
    """Whether a failed boot under KVM may be tried again under emulation. A slow moment must not weaken a host."""
    return Settings.load(home).accelerator == "auto" and not has_worked(home)


def how_to_emulate(home: Home) -> str:
    return f'or accept the weaker boundary with accelerator = "tcg" in {home.settings}'


def has_worked(home: Home) -> bool:
    """Whether a guest has ever run under KVM on this host. A home may be copied to another, so it notes which."""
    if (recorded := _read(_success_record(home))) is not None:
        return recorded == _host_id()
    return any((home.cache / "snapshots").glob(f"*/{KVM}-*.snapshot"))  # The first release kept no other record.


def record_kvm_success(home: Home) -> None:
    if _read(_success_record(home)) != _host_id():
        with suppress(OSError):
            write_atomic(_success_record(home), _host_id().encode())


def record_kvm_failure(home: Home) -> None:
    """Use emulation until the host restarts."""
    with suppress(OSError):
        write_atomic(_failure_record(home), _boot_id().encode())
    choose(home)


def _failure_record(home: Home) -> Path:
    return home.cache / "kvm-failed"


def _success_record(home: Home) -> Path:
    return home.data / "kvm-worked"


def _host_id() -> str:
    return _read(Path("/etc/machine-id")) or os.uname().nodename


def _boot_id() -> str:
    return _read(Path("/proc/sys/kernel/random/boot_id")) or "unknown"


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return None
