"""The builder's part of `doctor` and `gc`."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from envbuild_builder.build.errors import NAMESPACE_FIX, UBUNTU_FIX
from envbuild_builder.build.nix_store import INSTALL_NIX, Nix, check_platform, open_nix, private_store
from envbuild_builder.build.records import BUILD_LOCK, Record, all_records, record_path, records_folder
from envbuild_builder.build.sources import LIBRARY
from envbuild_builder.ecosystems.debian.apt import KEYRING, KEYRING_FIX
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_core import progress
from envbuild_core.errors import EnvbuildError, HostError
from envbuild_core.files import is_leased, locked, remove_tree
from envbuild_core.home import Home
from envbuild_core.image.store import Store
from envbuild_core.upkeep import Diagnosis, Garbage, disk_usage

_OLDEST_NIX = (2, 8)
_UBUNTU_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_OURS = re.compile(r"/nix/store/\w{32}-(envbuild-.*|[0-9a-f]{64}(\.drv)?)")


def diagnose(home: Home) -> list[Diagnosis]:
    try:
        check_platform()
    except HostError as error:
        return [Diagnosis("build", "missing", error.message, error.hint)]
    nix = _nix(home)
    return [nix, *([_namespaces(), _sandbox(home)] if nix.status == "ok" else []), *_resolvers()]


def _nix(home: Home) -> Diagnosis:
    if not shutil.which("nix-store"):
        return Diagnosis("nix", "missing", "Nix is not installed", INSTALL_NIX)
    said = subprocess.run(["nix", "--version"], capture_output=True, text=True, check=False).stdout
    version = re.search(r"(\d+)\.(\d+)\S*", said)
    if not version or (int(version[1]), int(version[2])) < _OLDEST_NIX:
        return Diagnosis("nix", "missing", f"Nix 2.8 or later is needed, and this is {said.strip()!r}", "upgrade Nix")
    return Diagnosis("nix", "ok", f"Nix {version[0]}, with the store in {private_store(home) or '/nix'}")


def _namespaces() -> Diagnosis:
    """Every step makes user namespaces inside Nix's own, so this tries as many levels."""
    nested = ["unshare", "--user", "--map-root-user", "--mount"] * 3 + ["true"]
    if not shutil.which("unshare"):
        return Diagnosis("namespaces", "warn", "not checked: unshare is absent", "sudo apt-get install util-linux")
    result = subprocess.run(nested, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return Diagnosis("namespaces", "ok", "this user can make user namespaces")
    if _UBUNTU_RESTRICTION.exists() and _UBUNTU_RESTRICTION.read_text().strip() == "1":
        return Diagnosis("namespaces", "missing", "AppArmor restricts unprivileged user namespaces", UBUNTU_FIX)
    return Diagnosis("namespaces", "missing", result.stderr.strip(), NAMESPACE_FIX)


def _sandbox(home: Home) -> Diagnosis:
    try:
        with open_nix(home) as nix:
            if not nix.setting("sandbox"):
                return Diagnosis("nix sandbox", "warn", "the daemon builds without it", "sandbox = true in nix.conf")
            probe = nix.run("nix-instantiate", LIBRARY / "probe.nix", "--argstr", "nonce", nix.scratch.parent.name)
            nix.realise(probe.strip(), use_caches=False)
    except EnvbuildError as error:
        return Diagnosis("nix sandbox", "missing", error.message, error.hint)
    return Diagnosis("nix sandbox", "ok", "a trial build worked")


def _resolvers() -> Iterator[Diagnosis]:
    """Only `lock` needs these, so a host that builds from a lock does without."""
    if not shutil.which("apt-get"):
        yield Diagnosis("apt", "warn", "apt is absent, so this host cannot lock", "lock on Debian or Ubuntu")
    elif not KEYRING.exists():
        yield Diagnosis("apt", "warn", "Debian's archive keys are absent, so this host cannot lock", KEYRING_FIX)
    else:
        yield Diagnosis("apt", "ok", "apt and Debian's archive keys are there, for locking")
    if shutil.which("npm"):
        yield Diagnosis("npm", "ok", "npm is there, for locking [npm] packages")
    else:
        yield Diagnosis("npm", "warn", "npm is absent, so [npm] packages cannot be locked", "sudo apt-get install npm")


def collect(home: Home, keep: set[str], dry_run: bool, *, everything: bool = False) -> list[Garbage]:
    """Remove the Nix paths, downloads and records that no image in `keep` was built from.

    With `everything`, those images' own Nix paths and downloads go too, and only their records stay.
    """
    if is_leased(home.lock_file(BUILD_LOCK)):
        progress.note("A build is running, so Nix paths and downloads stay for now")
        return []
    with locked(home.lock_file(BUILD_LOCK)):
        keep = keep | {tag.digest for tag in Store(home).tags()}
        kept = [record for record in all_records(home) if record.digest in keep]
        wanted = {record_path(record.key, home) for record in kept}
        if everything:
            kept = []
        wanted |= {downloads_folder(home) / sha256 for record in kept for sha256 in record.downloads}
        garbage = []
        for kind, folder in (("build record", records_folder(home)), ("download", downloads_folder(home))):
            for path in sorted(folder.glob("*")):
                if path not in wanted and not is_leased(path):
                    garbage.append(Garbage(kind, path.name, disk_usage(path)))
                    if not dry_run:
                        remove_tree(path)
        store = private_store(home)
        if shutil.which("nix-store") and (store is None or store.exists()):
            with home.scratch() as scratch:
                garbage += _nix_paths(Nix(store, scratch), kept, dry_run)
    return garbage


def _nix_paths(nix: Nix, kept: list[Record], dry_run: bool) -> list[Garbage]:
    """In the system's store only envbuild's own paths go. Its other content is for `nix-collect-garbage`."""
    roots = {path for record in kept for path in record.nix_paths}
    roots -= nix.missing(roots)
    needed = set(nix.each("--query", "--requisites", "--include-outputs", paths=sorted(roots)))
    unused = set(nix.run("nix-store", "--gc", "--print-dead").split()) - needed
    ours = {path for path in unused if nix.store or _OURS.fullmatch(path)}
    dead = _referrers_first(nix, ours.difference(_closure(nix, unused - ours)))
    garbage = [Garbage("nix path", path, disk_usage(nix.real(path))) for path in dead]
    if not dry_run:
        # Nix keeps a derivation while its output exists, and may be set to keep an output while its derivation does.
        nix.each("--delete", "--option", "keep-derivations", "false", "--option", "keep-outputs", "false", paths=dead)
    return garbage


def _referrers_first(nix: Nix, paths: set[str]) -> list[str]:
    """`paths` in an order that Nix can delete them in, in any batches: none before a path that refers to it."""
    ordered = [path for path in reversed(_closure(nix, paths)) if path in paths]
    return ordered + sorted(paths.difference(ordered))


def _closure(nix: Nix, paths: set[str]) -> list[str]:
    """The valid ones among `paths` and all that they refer to, each after the paths that it refers to."""
    valid = sorted(paths - nix.missing(paths))
    return list(dict.fromkeys(nix.each("--query", "--requisites", paths=valid)))
