"""Running Nix: which store to use, with which settings, and its failures in plain words."""

import ctypes
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild_builder.build_errors import explain, step_name
from envbuild_core import progress
from envbuild_core.errors import HostError, InputError
from envbuild_core.home import Home

INSTALL_NIX = "sudo apt-get install nix-bin"
PUBLIC_CACHE = "https://cache.nixos.org"

_DAEMON_SOCKET = Path("/nix/var/nix/daemon-socket/socket")
_PR_SET_PDEATHSIG = 1
_BUILD_ACTIVITY, _LOG_LINE = 105, 101
_KEPT_LOG_LINES = 200
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def check_platform() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise HostError(
            f"building an image needs x86-64 Linux, and this is {platform.machine()} {platform.system()}",
            hint="build in CI and `envbuild pull` the image; `verify`, `sbom` and `scan` work here",
        )


def private_store(home: Home) -> Path | None:
    """The folder of envbuild's own store, or None where the system's is used."""
    choice = os.environ.get("ENVBUILD_NIX_STORE") or "auto"
    if choice not in ("auto", "private"):
        raise InputError(f"ENVBUILD_NIX_STORE must be auto or private, not {choice!r}")
    system = os.access(_DAEMON_SOCKET, os.W_OK) or os.access("/nix/var/nix/db/db.sqlite", os.W_OK)
    return None if system and choice == "auto" else home.cache / "nix"


class Nix:
    """One store. `scratch` takes the build folders, so that a crash leaves nothing where `gc` does not look."""

    def __init__(self, store: Path | None, scratch: Path) -> None:
        check_platform()
        if not shutil.which("nix-store"):
            raise HostError("building an image needs Nix, which is not installed", hint=INSTALL_NIX)
        self.store, self.scratch = store, scratch
        self._options = ["--extra-experimental-features", "nix-command flakes", "--log-format", "internal-json"]
        if store:
            self._options += ["--store", str(store), "--option", "build-users-group", ""]
        if store or os.access("/nix/store", os.W_OK):  # a daemon decides these for itself
            self._options += ["--option", "sandbox", "true", "--option", "sandbox-fallback", "false"]

    def real(self, path: str) -> Path:
        """Where a store path is on this host."""
        return self.store / path.lstrip("/") if self.store else Path(path)

    def setting(self, name: str) -> Any:
        return self._settings[name]["value"]

    def run(self, program: str, *arguments: str | Path) -> str:
        """A Nix program's output. It ends with this process at the latest."""
        prctl = ctypes.CDLL(None).prctl
        with (self.scratch / "nix-output").open("w+", encoding="utf-8", errors="surrogateescape") as output:
            with subprocess.Popen(
                [program, *self._options, *map(str, arguments)],
                env={**os.environ, "TMPDIR": str(self.scratch)},
                cwd=self.scratch,
                umask=0o022,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            ) as process:
                assert process.stderr
                try:
                    errors, logs = _follow(process.stderr)
                except BaseException:
                    process.terminate()
                    raise
            if process.returncode:
                raise explain(errors or [f"{program} ended with status {process.returncode}"], logs, self.real("/nix"))
            output.seek(0)
            return output.read()

    def realise(self, derivation: str, *, use_caches: bool) -> None:
        """Build on every core. Nix's public cache never has these steps, so it is not asked for them."""
        own = [cache for cache in self.setting("substituters") if cache.rstrip("/") != PUBLIC_CACHE]
        options = ["--max-jobs", "auto"] if self.setting("max-jobs") == 1 else []
        if not use_caches:
            options = ["--max-jobs", "auto", "--builders", "", "--option", "substitute", "false"]
        elif own != self.setting("substituters"):
            options += ["--option", "substituters", " ".join(own)]
        self.run("nix-store", "--realise", derivation, "--add-root", self.scratch / "result", "--indirect", *options)

    def missing(self, paths: Iterable[str]) -> set[str]:
        return set(self.each("--check-validity", "--print-invalid", paths=list(paths)))

    def each(self, *operation: str, paths: Sequence[str | Path]) -> list[str]:
        """The lines that `nix-store` prints for any number of paths."""
        batches = (paths[start : start + 1000] for start in range(0, len(paths), 1000))
        return [line for batch in batches for line in self.run("nix-store", *operation, *batch).splitlines()]

    def path_info(self, paths: Sequence[str], *options: str) -> dict[str, dict[str, Any]]:
        """What the store records of those of `paths` that it has."""
        present = sorted(set(paths) - self.missing(paths))
        found = json.loads(self.run("nix", "path-info", "--offline", "--json", *options, *present)) if present else {}
        return found if isinstance(found, dict) else {info["path"]: info for info in found}  # a list before Nix 2.19

    @cached_property
    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = json.loads(self.run("nix", "show-config", "--json"))
        return settings


def _follow(stream: Iterable[bytes]) -> tuple[list[str], dict[str, deque[str]]]:
    """Show progress. Give Nix's errors, and the end of each derivation's log."""
    errors: list[str] = []
    logs: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LOG_LINES))
    building: dict[int, str] = {}
    for raw in stream:
        line = raw.decode(errors="replace").rstrip()
        try:
            event = json.loads(line.removeprefix("@nix "))
            action = event["action"]
        except (ValueError, TypeError, KeyError):
            errors.append(_COLOUR.sub("", line))
            continue
        if action == "msg" and event["level"] == 0:
            errors.append(_COLOUR.sub("", event["msg"]))
        elif action == "result" and event["type"] == _LOG_LINE and event["id"] in building:
            logs[building[event["id"]]].append(_COLOUR.sub("", event["fields"][0]).expandtabs())
        elif action == "start" and event["type"] == _BUILD_ACTIVITY:
            building[event["id"]] = event["fields"][0]
            progress.detail(", ".join(map(step_name, building.values())))
        elif action == "stop" and building.pop(event["id"], None):
            progress.detail(", ".join(map(step_name, building.values())))
    return errors, logs
