import shutil
from collections.abc import Iterator
from dataclasses import asdict

import typer

from envbuild.cli import output
from envbuild.cli.options import Json
from envbuild_attest.advisories.storage import status
from envbuild_attest.policy.model import load_policy
from envbuild_builder import upkeep as builder_upkeep
from envbuild_core import limits
from envbuild_core.errors import EnvbuildError
from envbuild_core.home import Home
from envbuild_core.parsing.units import format_size
from envbuild_core.text import count
from envbuild_core.upkeep import Diagnosis
from envbuild_runtime import upkeep as runtime_upkeep

_STYLES = {"ok": "green", "warn": "yellow", "missing": "red"}
_ROOM_FOR_A_BUILD = 5 * limits.GIB


def command(as_json: Json = False) -> None:
    """Check this host: what is missing, and the command that fixes it.

    Exits with 1 when something that building or running needs is missing.

    ```
    envbuild doctor
    ```
    """
    home = Home.current()
    found = list(dict.fromkeys([*builder_upkeep.diagnose(home), *runtime_upkeep.diagnose(home), *_state(home)]))
    healthy = all(diagnosis.status != "missing" for diagnosis in found)
    if as_json:
        output.document({"ok": healthy, "checks": [asdict(diagnosis) for diagnosis in found]})
    else:
        width = max(len(diagnosis.name) for diagnosis in found)
        for diagnosis in found:
            output.line(
                f"{diagnosis.status:<8} {diagnosis.name:<{width}}  {diagnosis.detail}", _STYLES[diagnosis.status]
            )
            if diagnosis.fix and diagnosis.status != "ok":
                output.line(f"{'':<{width + 11}}fix: {diagnosis.fix}")
    if not healthy:
        raise typer.Exit(1)


def _state(home: Home) -> Iterator[Diagnosis]:
    free = shutil.disk_usage(home.data).free
    if free < _ROOM_FOR_A_BUILD:
        yield Diagnosis("disk", "warn", f"only {format_size(free)} free in {home.data}", "envbuild gc")
    else:
        yield Diagnosis("disk", "ok", f"{format_size(free)} free in {home.data}")
    for folder in dict.fromkeys((home.config, home.data, home.cache)):
        if folder.stat().st_mode & 0o022:
            yield Diagnosis("permissions", "warn", f"other users can write to {folder}", f"chmod 700 {folder}")
    yield _advisories(home)
    try:
        policy = load_policy(None, home)
    except EnvbuildError as error:
        yield Diagnosis("policy", "missing", error.message, error.hint)
        return
    if policy.grants:
        yield Diagnosis("policy", "ok", f"{policy.path} trusts {count(len(policy.grants), 'signer')}")
    else:
        fix = f"run `envbuild sign`, or add a [[signers]] table to {policy.path}"
        yield Diagnosis("policy", "warn", "no signer is trusted yet", fix)


def _advisories(home: Home) -> Diagnosis:
    try:
        database = status(home)
    except EnvbuildError as error:
        return Diagnosis("advisories", "missing", error.message, error.hint)
    if database is None:
        return Diagnosis("advisories", "warn", "none, so vulnerabilities are not checked", "envbuild advisories update")
    return Diagnosis("advisories", "ok", ", ".join(each.ecosystem for each in database.ecosystems))
