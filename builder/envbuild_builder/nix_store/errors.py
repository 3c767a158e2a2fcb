"""Turning the output of a failed Nix program into one error that names the cause."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild_builder.nix_store.version import UPGRADE_NIX
from envbuild_core.errors import EnvbuildError, HostError

UBUNTU_FIX = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
NAMESPACE_FIX = f"allow unprivileged user namespaces: on Ubuntu `{UBUNTU_FIX}`; start a container with --privileged"

_SHOWN_LOG_LINES = 20
_OWN_PREFIX = "envbuild: "
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full|lack of free disk space")
_NO_NAMESPACES = re.compile(
    r"bwrap: .*(namespace|uid map|Operation not permitted|Permission denied)|kernel namespaces|cloning builder process"
    r"|unable to (start build process|fork)|(setting up|in) a private mount|/proc/\w+/(uid_map|setgroups)"
)
_NIXPKGS_NEEDS = re.compile(r"This version of Nixpkgs requires .*?(?:>=|at least) (\d[\d.]*\d)", re.S)
_OFFLINE = re.compile(r"Temporary failure (in name resolution|resolving)|Could not resolve|EAI_AGAIN|is unreachable")


class BuildError(EnvbuildError):
    """A step of the build failed, or its result is not the expected one."""


def step_name(derivation: str) -> str:
    """Return the name of the build step, such as `debian-base`, that a derivation's path stands for."""
    return derivation.rpartition("/")[2].partition("-")[2].removeprefix("envbuild-").removesuffix(".drv")


def explain(errors: Sequence[str], logs: Mapping[str, Sequence[str]], store: Path) -> EnvbuildError:
    """Return the error to raise for a failed Nix program.

    `errors` are Nix's own messages, and `logs` has the last lines that each derivation printed. A step reports its own
    error as a line that starts with `envbuild: `.
    """
    failed = next((name for error in errors for name in logs if name in error.partition("\n")[0]), None)
    log = list(logs[failed]) if failed else []
    text = "\n".join([*errors, *log])
    if _DISK_FULL.search(text):
        return HostError(
            f"the disk is full: Nix ran out of space under {store}",
            hint="free some space, with `envbuild gc` for a start, and run this again",
        )
    if found := _NO_NAMESPACES.search(text):
        line = next(line for line in text.splitlines() if found[0] in line)
        return HostError(f"this host does not let Nix make its sandbox: {_cause(line)}", hint=NAMESPACE_FIX)
    if not failed and (found := _NIXPKGS_NEEDS.search(text)):
        problem = f"this revision of nixpkgs needs Nix {found[1]} or later, and this host's is older"
        return HostError(problem, hint=f"{UPGRADE_NIX}, or name an older branch of nixpkgs")
    if not failed:
        return BuildError(f"Nix failed: {_cause(next((each for each in errors if 'error:' in each), errors[0]))}")
    own = [line for line in log if line.startswith(_OWN_PREFIX)][-1:]
    title = own[0].removeprefix(_OWN_PREFIX) if own else f"the build step {step_name(failed)} failed"
    hint = "the build has no network: name what it needs in the spec" if _OFFLINE.search(text) else None
    return BuildError("\n".join([title, *[line for line in log if line not in own][-_SHOWN_LOG_LINES:]]), hint=hint)


def _cause(error: str) -> str:
    """Return a message of Nix without the trace and the source lines around it."""
    return re.split(r"\n\s*(?:\n|at /|at «|… |\(use '--show-trace')", error.rpartition("error:")[2].strip())[0]
