"""Finding and reading the Sigstore trust root, without using the network.

A trust root lists the certificate authorities, transparency logs and timestamp authorities of a Sigstore instance.
Keyless bundles are verified against it. `envbuild_attest.signing.trust_update` downloads a newer one.
"""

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
"""The TUF repository from which public Sigstore distributes its trust root."""
TRUSTED_ROOT = "trusted_root.json"


def pinned_root(home: Home) -> Path:
    """Return where `envbuild trust update` saves the trust root. The file is absent until the first update."""
    return home.data / "trust" / TRUSTED_ROOT


def trust_root(home: Home) -> Path:
    """Return the path of the host's trust root: the pinned one, or else the one that the sigstore library ships."""
    pinned = pinned_root(home)
    return pinned if pinned.exists() else shipped(TRUSTED_ROOT)


def shipped(name: str) -> Path:
    """Return the path of one of public Sigstore's files within the sigstore library, without the cost of an import."""
    package = importlib.util.find_spec("sigstore")
    if package is None or package.origin is None:
        raise HostError("the sigstore library is missing", hint="install envbuild again")
    return Path(package.origin).parent / "_store" / quote(PUBLIC_REPOSITORY, safe="") / name


def read_trust_root(path: Path) -> dict[str, Any]:
    """Return a trust root as a JSON object, or raise `InputError`. Its fields are not checked."""
    try:
        return parse_object(read_regular(path.resolve(), limits.MAX_TRUST_ROOT_BYTES), str(path))
    except MalformedError as error:
        raise InputError(error.message, hint="it must be a Sigstore trusted_root.json") from None


def unusable_root(path: Path) -> InputError:
    """Return the error to raise when the JSON in `path` turns out not to be a trust root."""
    return InputError(
        f"{path} is not a Sigstore trust root",
        hint="it must be a trusted_root.json, or the `trustedRoot` member of a trust configuration",
    )
