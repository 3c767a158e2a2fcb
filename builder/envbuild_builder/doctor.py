"""The builder's checks for `envbuild doctor`: whether this host can build, and whether it can lock."""

import shutil
import subprocess
from pathlib import Path

from envbuild_builder.ecosystems.table import ECOSYSTEMS
from envbuild_builder.nix_store.client import INSTALL_NIX, check_platform, open_nix, private_store
from envbuild_builder.nix_store.errors import NAMESPACE_FIX, UBUNTU_FIX
from envbuild_builder.nix_store.version import (
    OLDEST_NIX,
    OLDEST_NIX_FOR_NIXPKGS,
    UPGRADE_NIX,
    dotted,
    installed_version,
)
from envbuild_builder.paths import LIBRARY
from envbuild_core.errors import EnvbuildError, HostError
from envbuild_core.home import Home
from envbuild_core.maintenance import Diagnosis

_UBUNTU_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def diagnose(home: Home) -> list[Diagnosis]:
    """Check the platform, Nix and its sandbox, and the programs that each ecosystem needs for locking."""
    try:
        check_platform()
    except HostError as error:
        return [Diagnosis("build", "missing", error.message, error.hint)]
    nix = _check_nix(home)
    found = [nix]
    if nix.status == "ok":
        found += [_check_namespaces(), _check_sandbox(home)]
    for ecosystem in ECOSYSTEMS.values():
        found += ecosystem.diagnose()
    return found


def _check_nix(home: Home) -> Diagnosis:
    if not shutil.which("nix-store"):
        return Diagnosis("nix", "missing", "Nix is not installed", INSTALL_NIX)
    version = installed_version()
    if version.level < OLDEST_NIX:
        problem = f"Nix {dotted(OLDEST_NIX)} or later is needed, and this is {version.description}"
        return Diagnosis("nix", "missing", problem, UPGRADE_NIX)
    found = f"{version.description}, with the store in {private_store(home) or '/nix'}"
    if version.level < OLDEST_NIX_FOR_NIXPKGS:
        found += f"; [nix] packages from nixpkgs need Nix {dotted(OLDEST_NIX_FOR_NIXPKGS)}"
    return Diagnosis("nix", "ok", found)


def _check_namespaces() -> Diagnosis:
    """Try three nested user namespaces, since a build step makes two more inside the one of Nix's sandbox."""
    nested = ["unshare", "--user", "--map-root-user", "--mount"] * 3 + ["true"]
    if not shutil.which("unshare"):
        return Diagnosis("namespaces", "warn", "not checked: unshare is absent", "sudo apt-get install util-linux")
    result = subprocess.run(nested, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return Diagnosis("namespaces", "ok", "this user can make user namespaces")
    if _UBUNTU_RESTRICTION.exists() and _UBUNTU_RESTRICTION.read_text().strip() == "1":
        return Diagnosis("namespaces", "missing", "AppArmor restricts unprivileged user namespaces", UBUNTU_FIX)
    return Diagnosis("namespaces", "missing", result.stderr.strip(), NAMESPACE_FIX)


def _check_sandbox(home: Home) -> Diagnosis:
    """Run a trial build in Nix's sandbox."""
    try:
        with open_nix(home) as nix:
            if not nix.setting("sandbox"):
                return Diagnosis("nix sandbox", "warn", "the daemon builds without it", "sandbox = true in nix.conf")
            probe = nix.run("nix-instantiate", LIBRARY / "probe.nix", "--argstr", "nonce", nix.scratch.parent.name)
            nix.realise(probe.strip(), use_caches=False)
    except EnvbuildError as error:
        return Diagnosis("nix sandbox", "missing", error.message, error.hint)
    return Diagnosis("nix sandbox", "ok", "a trial build worked")
