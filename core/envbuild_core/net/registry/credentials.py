"""The user's credentials for a registry, from where `docker login` and `podman login` keep them."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild_core import progress
from envbuild_core.errors import InputError
from envbuild_core.net.registry.reference import DOCKER_HUB
from envbuild_core.text import read_text

_HUB_KEY = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"
_HELPER_SECONDS = 120


@dataclass(frozen=True)
class Credential:
    """A login for a registry: a user and password, or a refresh token."""

    username: str = ""
    password: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    """What Docker calls an identity token. The registry's token service exchanges it for an access token."""

    @property
    def basic(self) -> str:
        """The value of an `Authorization` header with the user and password."""
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode(errors="replace")).decode()


def find_credential(registry: str) -> Credential | None:
    """Return the user's login for `registry` from the first configuration file that has one, or None."""
    for file in _config_files():
        if os.path.isfile(file) and (text := read_text(file)).strip():
            try:
                credential = _from_config(json.loads(text), registry)
            except (ValueError, TypeError, AttributeError, RecursionError):
                raise InputError(
                    f"{file} is not a valid Docker configuration", hint="remove it and sign in again"
                ) from None
            if credential:
                return credential
    return None


def _config_files() -> list[Path]:
    """Return the files that may hold logins, in the order to search them."""
    files = []
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        files.append(Path(named))
    files.append(Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")) / "config.json")
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        files.append(Path(runtime) / "containers/auth.json")
    return files


def _from_config(config: Any, registry: str) -> Credential | None:
    """Return the login from one Docker configuration: from its credential helper, or else from `auths`."""
    key = _HUB_KEY if registry == DOCKER_HUB else registry
    helper = _entry(config.get("credHelpers"), registry) or config.get("credsStore")
    if helper and (credential := _from_helper(helper, key)):
        return credential
    entry = _entry(config.get("auths"), registry) or {}
    username, password = entry.get("username", ""), entry.get("password", "")
    if entry.get("auth"):
        username, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
    token = entry.get("identitytoken", "")
    return Credential(str(username), str(password), str(token)) if username or password or token else None


def _entry(table: Any, registry: str) -> Any:
    """Return the registry's entry in a table whose keys are host names or, from older clients, URLs."""
    names = (registry, "index.docker.io") if registry == DOCKER_HUB else (registry,)
    table = table or {}
    similar = (value for key, value in table.items() if key.split("://")[-1].partition("/")[0].lower() in names)
    return table.get(registry) or next(similar, None)


def _from_helper(helper: str, server: str) -> Credential | None:
    """Ask a Docker credential helper for the login to `server`. A helper that fails only causes a warning."""
    program = f"docker-credential-{helper}"
    if not re.fullmatch(r"[\w.-]+", helper):
        raise ValueError("a helper's name must not be a path")
    try:
        done = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS)
        if done.returncode != 0:
            if b"not found" not in (done.stdout + done.stderr).lower():
                progress.warn(f"{program} failed with exit status {done.returncode}, so it is passed over")
            return None
        reply = json.loads(done.stdout)
        username, secret = str(reply["Username"]), str(reply["Secret"])
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        problem = "is not on PATH" if isinstance(error, FileNotFoundError) else "gave no usable answer"
        progress.warn(f"{program} {problem}, so it is passed over")
        return None
    if not secret:
        return None
    return Credential(refresh_token=secret) if username == _TOKEN_USER else Credential(username, secret)
