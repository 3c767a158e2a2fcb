"""The pinned Sigstore trust root. Reading it touches no network; `trust_update` refreshes it."""

import importlib.util
from pathlib import Path
from typing import Any
from urllib.parse import quote

from envbuild_core import limits
from envbuild_core.errors import HostError, InputError, MalformedError
from envbuild_core.files import read_regular
from envbuild_core.home import Home
from envbuild_core.parsing.documents import parse_object

PUBLIC_REPOSITORY = "https://tuf-repo-cdn.sigstore.dev"
TRUSTED_ROOT = "trusted_root.json"


def pinned_root(home: Home) -> Path:
    return home.data / "trust" / TRUSTED_ROOT


def trust_root(home: Home) -> Path:
    """The root that `envbuild trust update` last pinned, or before that the one that the sigstore library ships."""
    pinned = pinned_root(home)
    return pinned if pinned.exists() else shipped(TRUSTED_ROOT)


def shipped(name: str) -> Path:
    """One of the public instance's files in the sigstore package, found without the cost of importing it."""
    package = importlib.util.find_spec("sigstore")
    if package is None or package.origin is None:
        raise HostError("the sigstore library is missing", hint="install envbuild again")
    return Path(package.origin).parent / "_store" / quote(PUBLIC_REPOSITORY, safe="") / name


def read_trust_root(path: Path) -> dict[str, Any]:
    try:
        return parse_object(read_regular(path.resolve(), limits.MAX_TRUST_ROOT_BYTES), str(path))
    except MalformedError as error:
        raise InputError(error.message, hint="it must be a Sigstore trusted_root.json") from None


def unusable_root(path: Path) -> InputError:
    return InputError(
        f"{path} is not a Sigstore trust root",
        hint="it must be a trusted_root.json, or the `trustedRoot` member of a trust configuration",
    )
